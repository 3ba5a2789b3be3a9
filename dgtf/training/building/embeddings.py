"""What a frozen network makes of an image, kept across runs by the image's pixels and the network's weights."""

import hashlib
import json
import sqlite3
from contextlib import closing
from functools import cached_property

import keras
import numpy as np

from dgtf import files, progress
from dgtf.data.batches import Examples
from dgtf.errors import InputError
from dgtf.evaluation.outputs import Observer, Outputs
from dgtf.keras_internals import all_layers
from dgtf.networks.classifier import Classifier

_FORMAT = 1
_KEPT = ("embedding", "style", "looks")


class CachedObserver:
    """An `Observer` of a classifier in which nothing changes but `last`, its last layer."""

    def __init__(self, classifier: Classifier, last: keras.layers.Dense) -> None:
        self._classifier, self._last = classifier, last
        folder = files.cache_folder("embeddings")
        self._file = folder / f"{_identity(classifier, last)}.sqlite"
        self._file.touch()
        files.forget_unused(folder)

    def __call__(self, examples: Examples, title: str = "Embedding") -> Outputs:
        if not len(examples):  # Only the network knows its outputs' widths.
            return self._observer(examples)
        keys = [hashlib.sha256(image).digest() for images in examples.in_order() for image in images]
        with closing(sqlite3.connect(self._file, timeout=600)) as store:
            store.execute(f"CREATE TABLE IF NOT EXISTS images (key BLOB PRIMARY KEY, {', '.join(_KEPT)})")
            self._fill(store, examples, {key: row for row, key in enumerate(keys) if not _find(store, key)}, title)
            found = [[np.frombuffer(blob, np.float32) for blob in _find(store, key)] for key in keys]
        kernel, bias = self._last.get_weights()
        embedding, style, looks = map(np.stack, zip(*found, strict=True))
        if embedding.shape[1] != len(kernel):
            raise InputError(
                f"{len(kernel):,} features are too many for a probe. Choose a backbone that pools its maps."
            )
        return Outputs((embedding @ kernel + bias).astype(np.float32), embedding, style, looks)

    @cached_property
    def _observer(self) -> Observer:
        return Observer(self._classifier)

    def _fill(self, store: sqlite3.Connection, examples: Examples, missing: dict[bytes, int], title: str) -> None:
        keys, rows = list(missing), np.array(list(missing.values()), int)
        with progress.task(title, len(keys)) as advance:
            for images in examples[rows].in_order():
                outputs, batch, keys = self._observer.of_pixels(images), keys[: len(images)], keys[len(images) :]
                columns = (map(np.ndarray.tobytes, getattr(outputs, name)) for name in _KEPT)
                with store:
                    store.executemany(
                        "INSERT OR IGNORE INTO images VALUES (?, ?, ?, ?)", zip(batch, *columns, strict=True)
                    )
                advance(len(images))


def _find(store: sqlite3.Connection, key: bytes) -> tuple[bytes, ...]:
    return store.execute(f"SELECT {', '.join(_KEPT)} FROM images WHERE key = ?", [key]).fetchone() or ()


def _identity(classifier: Classifier, last: keras.layers.Dense) -> str:
    """Of the layers' settings and weights. Their names are left out: Keras numbers those anew for each model."""
    leaves = [layer for layer in all_layers(classifier) if len(all_layers(layer)) == 1 and layer is not last]
    settings = [(type(layer).__name__, {**layer.get_config(), "name": None}) for layer in leaves]
    digest = hashlib.sha256(json.dumps([_FORMAT, settings], default=str).encode())
    for weight in classifier.weights:
        if not any(weight is own for own in last.weights):
            digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:32]
