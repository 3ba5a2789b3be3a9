import shutil
import socket
import subprocess

import grpc
import numpy as np
import pytest

import dgtf
from tests.deploy.stand_in import StandIn
from tests.helpers import free_port

both_protocols = pytest.mark.parametrize("protocol", ["rest", "grpc"])


def addresses(rest_port, grpc_port):
    return {"rest": f"http://127.0.0.1:{rest_port}/v1/models/shapes", "grpc": f"grpc://127.0.0.1:{grpc_port}/shapes"}


@pytest.fixture
def stand_in(finished_run):
    server = StandIn(finished_run / "savedmodel/1")
    with server.listening() as ports:
        server.addresses = addresses(*ports)
        yield server


@pytest.fixture(params=["stand-in", "tensorflow_model_server"])
def served(request, finished_run):
    if request.param == "stand-in":
        yield request.getfixturevalue("stand_in").addresses
        return
    if not shutil.which(request.param):
        pytest.skip("tensorflow_model_server is not on the PATH")
    rest_port, grpc_port = free_port(), free_port()
    flags = [f"--port={grpc_port}", f"--rest_api_port={rest_port}", f"--model_base_path={finished_run / 'savedmodel'}"]
    with subprocess.Popen([request.param, "--model_name=shapes", *flags]) as process:
        try:
            grpc.channel_ready_future(grpc.insecure_channel(f"127.0.0.1:{grpc_port}")).result(60)
            yield addresses(rest_port, grpc_port)
        finally:
            process.terminate()


@both_protocols
def test_a_server_gives_the_runs_answers_and_its_errors_are_passed_on(served, protocol, finished_run, domains):
    local, remote = (list(dgtf.predict(model, domains / "red")) for model in (finished_run, served[protocol]))
    assert [answer.label for answer in remote] == [answer.label for answer in local]
    np.testing.assert_allclose(
        [a.probabilities["bär"] for a in remote], [a.probabilities["bär"] for a in local], atol=1e-5
    )
    assert next(dgtf.predict(served[protocol] + "/versions/1", domains / "red")).label == local[0].label
    with pytest.raises(dgtf.RunError, match="answered (404|NOT_FOUND): Servable not found"):
        dgtf.predict(served[protocol] + "x", domains / "red")


@both_protocols
def test_retries_and_waits_are_bounded(stand_in, protocol, domains):
    address, image = stand_in.addresses[protocol], domains / "red/bär/0.png"
    stand_in.outages = 2
    assert next(dgtf.predict(address, image)).label
    stand_in.outages, stand_in.requests = 99, 0
    with pytest.raises(dgtf.RunError):
        dgtf.predict(address, image)
    assert stand_in.requests == 3
    stand_in.delay = 1
    with pytest.raises(dgtf.RunError, match="did not answer within 0.1 s"):
        dgtf.predict(address, image, timeout=0.1)


@both_protocols
def test_a_server_that_is_down(protocol, domains):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        port = unlistening.getsockname()[1]
        with pytest.raises(dgtf.RunError, match="Cannot reach"):
            dgtf.predict(addresses(port, port)[protocol], domains / "red")
