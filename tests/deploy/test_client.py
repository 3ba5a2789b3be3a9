import shutil
import socket
import subprocess

import grpc
import numpy as np
import pytest
from tensorflow.core.protobuf import saved_model_pb2

import dgtf
from tests.deploy.stand_in import StandIn
from tests.helpers import CLASSES, free_port, write_image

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
def test_photographs_are_retried_and_sent_in_requests_of_bounded_size(stand_in, protocol, tmp_path):
    photo = write_image(tmp_path / "photo.png", np.random.default_rng(0).integers(0, 256, (600, 600, 3), np.uint8))
    answers = dgtf.predict(stand_in.addresses[protocol], [photo] * 5)
    stand_in.outages, stand_in.batches = 2, []
    assert len([answer.label for answer in answers]) == 5
    assert stand_in.batches == [2, 2, 1]


@both_protocols
def test_a_server_with_a_small_largest_batch_gets_smaller_ones(stand_in, protocol, finished_run, domains):
    stand_in.largest_batch = 5
    local, remote = (dgtf.predict(model, domains / "red") for model in (finished_run, stand_in.addresses[protocol]))
    stand_in.requests, stand_in.batches = 0, []
    assert [answer.label for answer in remote] == [answer.label for answer in local]
    assert stand_in.batches == [4] * 9
    assert stand_in.requests == 3 + 9  # The limit is found once.


def test_the_servers_own_rest_deadline_is_named_and_not_retried(stand_in, domains):
    stand_in.misses_deadline = True
    with pytest.raises(dgtf.RunError, match="--timeout cannot change.*--rest_api_timeout_in_ms"):
        dgtf.predict(stand_in.addresses["rest"], domains / "red", timeout=600)
    assert stand_in.requests == 2  # The first asks for the version.


@pytest.fixture(scope="module")
def other_classes(finished_run, tmp_path_factory):
    """The same model, whose classes have each other's names."""
    folder = shutil.copytree(finished_run / "savedmodel/1", tmp_path_factory.mktemp("other") / "2")
    model = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    graph, names = model.meta_graphs[0].graph_def, [name.encode() for name in sorted(CLASSES)]
    for node in (node for function in graph.library.function for node in function.node_def if node.op == "Const"):
        if (texts := node.attr["value"].tensor.string_val) == names:
            texts[:] = [*names[1:], names[0]]
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return folder


@both_protocols
def test_a_newer_version_in_mid_run_mislabels_nothing(stand_in, protocol, other_classes, domains):
    address, images = stand_in.addresses[protocol], domains / "blue"
    pinned, stand_in.tells_versions = dgtf.load(address), False
    unpinned, before = dgtf.load(address), list(pinned.predict(images))
    stand_in.publish(2, other_classes)
    assert list(pinned.predict(images)) == before
    assert all(new.label != old.label for new, old in zip(dgtf.predict(address, images), before, strict=True))
    with pytest.raises(dgtf.RunError, match="changed to a model with other classes"):
        next(unpinned.predict(images))
    del stand_in.versions[1]
    with pytest.raises(dgtf.RunError, match="no longer serves the version"):
        next(pinned.predict(images))


@both_protocols
def test_a_server_that_is_down(protocol, domains):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        port = unlistening.getsockname()[1]
        with pytest.raises(dgtf.RunError, match="Cannot reach"):
            dgtf.predict(addresses(port, port)[protocol], domains / "red")
