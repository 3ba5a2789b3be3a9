"""An exported SavedModel as its signatures show it, whether a server runs it or this process."""

import json
import sys
from abc import ABC, abstractmethod
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from dgtf.data.pixels.decoding import Source, encode, servable_bytes
from dgtf.data.pixels.resizing import resized
from dgtf.deploy.answers import ASSESS, Answers
from dgtf.deploy.description import Described
from dgtf.errors import RunError

_REQUEST_BYTES = 3_000_000  # In base64 too, it stays within the 4 MiB that gRPC and many gateways take by default.


class TooLarge(RunError):
    """The server refused a request for its size."""


class NoSuchSignature(RunError):
    """The model is an older export."""


class ServedModel(Described, ABC):
    _most_images, _signature = sys.maxsize, "serving_default"

    def __init__(self, address: object, about: dict[str, Any] | None = None) -> None:
        """`about` stands in for the description that an older export does not give."""
        self.address = address
        names = self.ask("class_names", "rows", [0])["class_names"][0]
        with suppress(NoSuchSignature):
            about = json.loads(self.ask("description", "rows", [0])["description"][0])
        super().__init__({**(about or {}), "class_names": list(map(_text, names))}, address)

    @abstractmethod
    def ask(self, signature: str, input_name: str, values: list[Any]) -> dict[str, np.ndarray]:
        """One request, with a row of each output for each of `values`."""

    def read(self, source: Source) -> bytes:
        return servable_bytes(source, self.scale, self._fitted)

    def _fitted(self, pixels: np.ndarray) -> np.ndarray:
        """As the model would resize it. At its full size, a phone's photo is a PNG of some 50 MB."""
        return resized(pixels, self.image_size, self.resize) if self.image_size else pixels

    def start_assessing(self, data: str | Path | None = None) -> bool:
        with suppress(NoSuchSignature):
            self.ask(ASSESS, "image_bytes", [encode(np.zeros((8, 8, 3), np.uint8))])
            self._signature = ASSESS
        return self._signature == ASSESS

    def answer(self, images: list[bytes]) -> Answers:
        outputs = self._in_requests(self._signature, images)
        # Behind a gateway or a load balancer, even a pinned version may become another model.
        if list(map(_text, outputs["label"])) != [self.class_names[at] for at in outputs["probabilities"].argmax(1)]:
            raise RunError(f"{self.address} changed to a model with other classes in mid-run. Run the command again.")
        return Answers(**{name: outputs[name] for name in Answers._fields if name in outputs})

    def _in_requests(self, signature: str, images: list[bytes]) -> dict[str, np.ndarray]:
        """As many as it takes. A server does not tell its largest batch, so that is found by halving."""
        parts = []
        while images:
            fitting = sum(total <= _REQUEST_BYTES for total in accumulate(map(len, images)))
            count = max(1, min(fitting, self._most_images))
            try:
                parts.append(self.ask(signature, "image_bytes", images[:count]))
                images = images[count:]
            except TooLarge:
                if count == 1:
                    raise
                self._most_images = count // 2
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
