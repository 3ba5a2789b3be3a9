"""Clients of TF Serving's REST and gRPC interfaces. Each request is tried three times at most."""

import base64
import json
import sys
from abc import ABC, abstractmethod
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
import numpy as np
import requests
import tensorflow as tf
from requests.adapters import HTTPAdapter, Retry
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from dgtf.data.decoding import encode, servable_bytes
from dgtf.data.index import ClassMapping
from dgtf.deploy.answers import ASSESS, Answers
from dgtf.errors import InputError, RunError

_TRIES = 3
_REQUEST_BYTES = 3_000_000  # In base64 too, it stays within the 4 MiB that gRPC and many gateways take by default.
_REST_DEADLINE = "TF Serving has its own deadline for REST, 30 s unless it is started with --rest_api_timeout_in_ms."


class _TooLarge(RunError):
    """The server refused a request for its size."""


class _NoSuchSignature(RunError):
    """The served model is an older export."""


class _ServedModel(ABC):
    class_names: list[str]
    class_mapping: ClassMapping | None = None
    _most_images, _signature = sys.maxsize, "serving_default"

    def read(self, path: Path) -> bytes:
        return servable_bytes(path)

    def start_assessing(self, data: str | Path | None = None) -> bool:
        with suppress(_NoSuchSignature):
            self._request(ASSESS, [encode(np.zeros((8, 8, 3), np.uint8))])
            self._signature = ASSESS
        return self._signature == ASSESS

    def answer(self, images: list[bytes]) -> Answers:
        """In as many requests as it takes. A server does not tell its largest batch, so that is found by halving."""
        answers = []
        while images:
            fitting = sum(total <= _REQUEST_BYTES for total in accumulate(map(len, images)))
            count = max(1, min(fitting, self._most_images))
            try:
                answers.append(self._request(self._signature, images[:count]))
                images = images[count:]
            except _TooLarge:
                if count == 1:
                    raise
                self._most_images = count // 2
        names = (name for name in Answers._fields if name in answers[0])
        return Answers(**{name: np.concatenate([each[name] for each in answers]) for name in names})

    @abstractmethod
    def _request(self, signature: str, images: list[bytes]) -> dict[str, np.ndarray]: ...


class RestModel(_ServedModel):
    """`http://HOST:8501/v1/models/NAME`, perhaps with `/versions/N`."""

    def __init__(self, address: str, timeout: float) -> None:
        if "/v1/models/" not in address:
            raise InputError(f"{address} names no model. Write it as http://HOST:8501/v1/models/NAME.")
        self.address, self.timeout = address.rstrip("/").removesuffix(":predict"), timeout
        retry = Retry(
            _TRIES - 1,
            backoff_factor=0.25,
            allowed_methods=["POST"],
            status_forcelist=[502, 503],  # 504 is the server's deadline, which the same request would miss again.
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        self._session = requests.Session()
        self._session.mount(self.address, HTTPAdapter(max_retries=retry))
        self.class_names = self._ask("class_names", [0])[0]

    def _request(self, signature: str, images: list[bytes]) -> dict[str, np.ndarray]:
        predictions = self._ask(signature, [{"b64": base64.b64encode(image).decode()} for image in images])
        return {name: np.array([prediction[name] for prediction in predictions]) for name in predictions[0]}

    def _ask(self, signature: str, instances: list[Any]) -> list[Any]:
        body = {"signature_name": signature, "instances": instances}
        try:
            response = self._session.post(f"{self.address}:predict", json=body, timeout=self.timeout)
        except requests.RequestException as error:
            is_slow = "timed out" in str(error)
            message = _silence(self.address, self.timeout, is_slow=is_slow)
            raise RunError(f"{message} {_REST_DEADLINE}" if is_slow else message) from error
        if response.status_code == requests.codes.gateway_timeout:
            raise RunError(f"{self.address} ran out of time (504), which --timeout cannot change. {_REST_DEADLINE}")
        try:
            answer = dict(response.json())
        except (ValueError, TypeError):
            answer = {}
        if not response.ok or len(answer.get("predictions", ())) != len(instances):
            reason = str(answer.get("error", "not an answer from TF Serving"))[:200]
            is_large = response.status_code == requests.codes.request_entity_too_large
            raise _refusal(self.address, response.status_code, reason, is_large=is_large)
        return answer["predictions"]


class GrpcModel(_ServedModel):
    """`grpc://HOST:8500/NAME`, perhaps with `/versions/N`. The channel is not encrypted."""

    def __init__(self, address: str, timeout: float) -> None:
        parts = urlsplit(address)
        name, _, version = parts.path.strip("/").partition("/versions/")
        if not name or not parts.netloc or (version and not version.isdecimal()):
            raise InputError(f"{address} names no model. Write it as grpc://HOST:8500/NAME.")
        self.address, self.timeout = address, timeout
        self._spec = {"name": name, **({"version": {"value": int(version)}} if version else {})}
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
        self.class_names = [name.decode() for name in self._ask("class_names", "rows", [0])["class_names"][0]]

    def _request(self, signature: str, images: list[bytes]) -> dict[str, np.ndarray]:
        return self._ask(signature, "image_bytes", images)

    def _ask(self, signature: str, input_name: str, values: list[Any]) -> dict[str, np.ndarray]:
        request = predict_pb2.PredictRequest(
            model_spec={**self._spec, "signature_name": signature}, inputs={input_name: tf.make_tensor_proto(values)}
        )
        try:
            outputs = self._stub.Predict(request, timeout=self.timeout).outputs
            return {name: tf.make_ndarray(tensor) for name, tensor in outputs.items()}
        except grpc.RpcError as error:
            is_slow = error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
            if is_slow or error.code() == grpc.StatusCode.UNAVAILABLE:
                raise RunError(_silence(self.address, self.timeout, is_slow=is_slow)) from error
            is_large = error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            raise _refusal(self.address, error.code().name, error.details()[:200], is_large=is_large) from error


def _refusal(address: str, status: object, reason: str, *, is_large: bool) -> RunError:
    # With batching on, TF Serving says "Task size 32 is larger than maximum input batch size 8".
    if is_large or "larger than maximum" in reason:
        return _TooLarge(f"{address} answered {status} to a single image: {reason}. Raise the server's size limit.")
    kind = _NoSuchSignature if "signature" in reason.lower() else RunError
    return kind(f"{address} answered {status}: {reason}")


def _silence(address: str, timeout: float, *, is_slow: bool) -> str:
    if is_slow:
        return f"{address} did not answer within {timeout:g} s. Raise --timeout, or check the server's load."
    return f"Cannot reach {address}. Check that the server is running, and its host and port."
