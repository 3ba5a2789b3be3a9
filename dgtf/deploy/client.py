"""Clients of TF Serving's REST and gRPC interfaces. Each request is tried three times at most.

Both keep to the version that they first meet: without one, each request would go to whichever is then the newest.
"""

import base64
import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import grpc
import numpy as np
import requests
import tensorflow as tf
from requests.adapters import HTTPAdapter, Retry
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from dgtf.deploy.signatures import NoSuchSignature, ServedModel, TooLarge
from dgtf.errors import InputError, RunError

_TRIES = 3
_BUSY = (502, 503)  # 504 is the server's deadline, which the same request would miss again.
_REST_DEADLINE = "TF Serving has its own deadline for REST, 30 s unless it is started with --rest_api_timeout_in_ms."


class RestModel(ServedModel):
    """`http://HOST:8501/v1/models/NAME`, perhaps with `/versions/N` or `/labels/NAME`."""

    def __init__(self, address: str, timeout: float) -> None:
        if "/v1/models/" not in address:
            raise InputError(f"{address} names no model. Write it as http://HOST:8501/v1/models/NAME.")
        self.address, self.timeout = address.rstrip("/").removesuffix(":predict"), timeout
        model = re.sub(r"(/v1/models/[^/]+)/(versions|labels)/[^/]+$", r"\1", self.address)
        retry = Retry(
            _TRIES - 1,
            backoff_factor=0.25,
            allowed_methods=["GET", "POST"],
            status_forcelist=_BUSY,
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        self._session = requests.Session()
        self._session.mount(model, HTTPAdapter(max_retries=retry))
        version = self._version()
        self._is_pinned = version is not None
        super().__init__(f"{model}/versions/{version}" if self._is_pinned else self.address)

    def _version(self) -> int | None:
        """An answer does not say which version gave it. A gateway may pass on nothing but predictions."""
        response = self._send("GET", "/metadata")
        with suppress(ValueError, TypeError, KeyError):
            return int(response.json()["model_spec"]["version"])
        return None

    def _send(self, method: str, suffix: str, body: object = None) -> requests.Response:
        try:
            response = self._session.request(method, f"{self.address}{suffix}", json=body, timeout=self.timeout)
        except requests.RequestException as error:
            is_slow = "timed out" in str(error)
            message = _silence(self.address, self.timeout, is_slow=is_slow)
            raise RunError(f"{message} {_REST_DEADLINE}" if is_slow else message) from error
        if response.status_code == requests.codes.gateway_timeout:
            raise RunError(f"{self.address} ran out of time (504), which --timeout cannot change. {_REST_DEADLINE}")
        if response.status_code in _BUSY:
            raise _refusal(self.address, response.status_code, response.reason)
        return response

    def ask(self, signature: str, input_name: str, values: list[Any]) -> dict[str, np.ndarray]:
        instances = [{"b64": base64.b64encode(each).decode()} if isinstance(each, bytes) else each for each in values]
        response = self._send("POST", ":predict", {"signature_name": signature, "instances": instances})
        try:
            answer = dict(response.json())
        except (ValueError, TypeError):
            answer = {}
        if not response.ok or len(answer.get("predictions", ())) != len(instances):
            reason = str(answer.get("error", "not an answer from TF Serving"))[:200]
            is_large = response.status_code == requests.codes.request_entity_too_large
            is_gone = self._is_pinned and response.status_code == requests.codes.not_found
            raise _refusal(self.address, response.status_code, reason, is_large=is_large, is_gone=is_gone)
        rows = answer["predictions"]
        if not isinstance(rows[0], dict):  # A lone output loses its name, which is its signature's.
            return {signature: np.array(rows, object)}
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}


class GrpcModel(ServedModel):
    """`grpc://HOST:8500/NAME`, perhaps with `/versions/N`. The channel is not encrypted."""

    def __init__(self, address: str, timeout: float) -> None:
        parts = urlsplit(address)
        name, _, version = parts.path.strip("/").partition("/versions/")
        if not name or not parts.netloc or (version and not version.isdecimal()):
            raise InputError(f"{address} names no model. Write it as grpc://HOST:8500/NAME.")
        self.timeout, self._is_pinned = timeout, False
        self._spec: dict[str, Any] = {"name": name, **({"version": {"value": int(version)}} if version else {})}
        retry = {
            "maxAttempts": _TRIES,
            "initialBackoff": "0.25s",
            "maxBackoff": "1s",
            "backoffMultiplier": 2,
            "retryableStatusCodes": ["UNAVAILABLE"],
        }
        options = [
            ("grpc.service_config", json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": retry}]})),
            # gRPC retries only a request that fits this buffer, 256 KiB by default. It holds no more than is sent.
            ("grpc.per_rpc_retry_buffer_size", 2**31 - 1),
        ]
        self._stub = prediction_service_pb2_grpc.PredictionServiceStub(grpc.insecure_channel(parts.netloc, options))
        super().__init__(address)

    def ask(self, signature: str, input_name: str, values: list[Any]) -> dict[str, np.ndarray]:
        request = predict_pb2.PredictRequest(
            model_spec={**self._spec, "signature_name": signature}, inputs={input_name: tf.make_tensor_proto(values)}
        )
        try:
            response = self._stub.Predict(request, timeout=self.timeout)
        except grpc.RpcError as error:
            is_slow = error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
            if is_slow or error.code() == grpc.StatusCode.UNAVAILABLE:
                raise RunError(_silence(self.address, self.timeout, is_slow=is_slow)) from error
            is_large = error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            is_gone = self._is_pinned and error.code() == grpc.StatusCode.NOT_FOUND
            reason = error.details()[:200]
            raise _refusal(self.address, error.code().name, reason, is_large=is_large, is_gone=is_gone) from error
        if response.model_spec.HasField("version"):
            self._spec["version"], self._is_pinned = {"value": response.model_spec.version.value}, True
        return {name: tf.make_ndarray(tensor) for name, tensor in response.outputs.items()}


def _refusal(
    address: object, status: object, reason: str, *, is_large: bool = False, is_gone: bool = False
) -> RunError:
    if is_gone:
        return RunError(f"{address} no longer serves the version that gave the first answers. Run the command again.")
    # With batching on, TF Serving says "Task size 32 is larger than maximum input batch size 8".
    if is_large or "larger than maximum" in reason:
        return TooLarge(f"{address} answered {status} to a single image: {reason}. Raise the server's size limit.")
    kind = NoSuchSignature if "signature" in reason.lower() else RunError
    return kind(f"{address} answered {status}: {reason}")


def _silence(address: object, timeout: float, *, is_slow: bool) -> str:
    if is_slow:
        return f"{address} did not answer within {timeout:g} s. Raise --timeout, or check the server's load."
    return f"Cannot reach {address}. Check that the server is running, and its host and port."
