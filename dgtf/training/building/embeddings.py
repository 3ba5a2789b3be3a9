"""What a frozen network makes of an image, kept across runs by the image's pixels and the network's weights."""

import hashlib
import json
import re
import sqlite3
from collections import deque
from contextlib import closing, suppress
from functools import cached_property

import keras
import numpy as np
from filelock import FileLock, Timeout

from dgtf import files, progress
from dgtf.data.batches import Examples
from dgtf.errors import InputError
from dgtf.evaluation.outputs import Observer, Outputs
from dgtf.networks.classifier import Classifier

_FORMAT = 1
_KEPT = ("embedding", "style", "looks")
_SHARES = 16  # Runs that go on side by side divide the missing images between them in so many parts.
_BATCH = 32


class CachedObserver:
    """An `Observer` of a classifier in which nothing changes but `last`, its last layer."""

    def __init__(self, classifier: Classifier, last: keras.layers.Dense) -> None:
        self._classifier, self._last = classifier, last
        folder = files.cache_folder("embeddings")
        self._file = folder / f"{_identity(classifier, last)}.sqlite"
        self._file.touch()
        files.forget_unused(folder)

    def __call__(self, examples: Examples, title: str = "Embedding") -> Outputs:
        keys = [hashlib.sha256(image).digest() for images in examples.in_order() for image in images]
        with closing(sqlite3.connect(self._file, timeout=600)) as store:
            store.execute(f"CREATE TABLE IF NOT EXISTS images (key BLOB PRIMARY KEY, {', '.join(_KEPT)})")
            self._fill(store, examples, {key: row for row, key in enumerate(keys) if not _find(store, key)}, title)
            found = [[np.frombuffer(blob, np.float32) for blob in _find(store, key)] for key in keys]
        kernel, bias = self._last.get_weights()
        embedding, style, looks = map(np.stack, zip(*found, strict=True)) if found else np.zeros((3, 0, len(kernel)))
        if embedding.shape[1] != len(kernel):
            raise InputError(
                f"{len(kernel):,} features are too many for a probe. Choose a backbone that pools its maps."
            )
        return Outputs((embedding @ kernel + bias).astype(np.float32), embedding, style, looks)

    @cached_property
    def _observer(self) -> Observer:
        return Observer(self._classifier)

    def _fill(self, store: sqlite3.Connection, examples: Examples, missing: dict[bytes, int], title: str) -> None:
        waiting = deque({key[0] % _SHARES for key in missing})
        with progress.task(title, len(missing)) as advance:
            while waiting:
                with suppress(Timeout), FileLock(f"{self._file}.{waiting[0]}.lock", timeout=0.1):
                    share = waiting.popleft()
                    own = [key for key in missing if key[0] % _SHARES == share]
                    new = [key for key in own if not _find(store, key)]
                    advance(len(own) - len(new))
                    for start in range(0, len(new), _BATCH):
                        batch = new[start : start + _BATCH]
                        outputs = self._observer.of_pixels(examples.images.read(np.array([missing[k] for k in batch])))
                        columns = (map(np.ndarray.tobytes, getattr(outputs, name)) for name in _KEPT)
                        with store:
                            store.executemany(
                                "INSERT INTO images VALUES (?, ?, ?, ?)", zip(batch, *columns, strict=True)
                            )
                        advance(len(batch))
                    continue
                waiting.rotate(-1)


def _find(store: sqlite3.Connection, key: bytes) -> tuple[bytes, ...]:
    return store.execute(f"SELECT {', '.join(_KEPT)} FROM images WHERE key = ?", [key]).fetchone() or ()


def _identity(classifier: Classifier, last: keras.layers.Dense) -> str:
    """Keras numbers its layers' names, and shared objects, anew in each process."""
    body = json.dumps([stage.get_config() for stage in classifier.stages[:-1]], default=str)
    digest = hashlib.sha256(repr((_FORMAT, re.sub(r'_\d+"|"shared_object_id": \d+', "", body))).encode())
    for weight in classifier.weights:
        if not any(weight is own for own in last.weights):
            digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:32]
