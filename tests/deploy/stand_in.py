"""A loopback server that runs a real SavedModel by TF Serving's documented REST and gRPC rules."""

import base64
import http.server
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from tests.helpers import serving


class StandIn(prediction_service_pb2_grpc.PredictionServiceServicer):
    """Serves the model `shapes` from a graph session. Its attributes make it slow, busy or strict."""

    def __init__(self, folder):
        self.versions = {}
        self.publish(1, folder)
        self.delay = self.outages = self.requests = 0
        self.largest_batch, self.misses_deadline, self.batches = 99, False, []
        self.tells_versions = True

    def publish(self, version, folder):
        session = tf.compat.v1.Session(graph=tf.Graph())
        with session.graph.as_default():
            self.signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def
        self.versions[version] = session, self.signatures

    def version_for(self, name, asked):
        version = int(asked or max(self.versions))
        return version if name == "shapes" and version in self.versions else None

    def refusal(self, rows):
        """In the words of TensorFlow's batch scheduler."""
        if len(rows) > self.largest_batch:
            return f"Task size {len(rows)} is larger than maximum input batch size {self.largest_batch}"
        self.batches.append(len(rows))

    def is_available(self):
        self.requests += 1
        self.outages -= 1
        time.sleep(self.delay)
        return self.outages < 0

    def run(self, signature, inputs, version=1):
        session, signatures = self.versions[version]
        signature = signatures[signature or "serving_default"]
        feeds = {signature.inputs[name].name: value for name, value in inputs.items()}
        return session.run({name: output.name for name, output in signature.outputs.items()}, feeds)

    def Predict(self, request, context):
        if not self.is_available():
            context.abort(grpc.StatusCode.UNAVAILABLE, "busy")
        if not (version := self.version_for(request.model_spec.name, request.model_spec.version.value)):
            context.abort(grpc.StatusCode.NOT_FOUND, "Servable not found for request")
        if (key := request.model_spec.signature_name) not in self.signatures:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, f'Serving signature key "{key}" not found.')
        if refusal := self.refusal(tf.make_ndarray(*request.inputs.values())):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, refusal)
        outputs = self.run(key, {name: tf.make_ndarray(value) for name, value in request.inputs.items()}, version)
        return predict_pb2.PredictResponse(
            model_spec={"version": {"value": version}} if self.tells_versions else None,
            outputs={name: tf.make_tensor_proto(value) for name, value in outputs.items()},
        )

    def rest(self, path, body=None):
        if not self.is_available():
            return 503, {"error": "busy"}
        name, asked = re.fullmatch(r"/v1/models/(\w+)(?:/versions/(\d+))?(?::predict|/metadata)", path).groups()
        if not (version := self.version_for(name, asked)):
            return 404, {"error": "Servable not found for request"}
        if body is None:
            return (200, {"model_spec": {"name": name, "version": str(version)}}) if self.tells_versions else (403, {})
        if self.misses_deadline:
            return 504, {"error": "Timed out waiting for notification"}
        if refusal := self.refusal(body["instances"]):
            return 400, {"error": refusal}
        signature = body.get("signature_name", "serving_default")
        if signature not in self.signatures:
            return 400, {"error": f'Serving signature name: "{signature}" not found in signature def'}
        (name,) = self.signatures[signature].inputs
        rows = [base64.b64decode(row["b64"]) if isinstance(row, dict) else row for row in body["instances"]]
        outputs = {key: value.tolist() for key, value in self.run(signature, {name: rows}, version).items()}
        if len(outputs) == 1:  # A lone output loses its name.
            return 200, {"predictions": outputs.popitem()[1]}
        return 200, {
            "predictions": [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]
        }

    @contextmanager
    def listening(self):
        """Gives the REST port and the gRPC port."""
        rest = self.rest

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.reply(*rest(self.path))

            def do_POST(self):
                self.reply(*rest(self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

            def reply(self, status, answer):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer, default=bytes.decode).encode())

        server = grpc.server(ThreadPoolExecutor(2))
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(self, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        with serving(Handler) as web:
            yield web.server_port, port
        server.stop(0)
