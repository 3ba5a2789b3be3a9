"""What a frozen network makes of an image, kept across runs by the image's pixels and the network's weights."""

import hashlib
import json
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import cache

import keras
import numpy as np

from dgtf import files, progress
from dgtf.data.batches import Examples
from dgtf.errors import InputError
from dgtf.evaluation.outputs import Observer, Outputs
from dgtf.keras_internals import all_layers
from dgtf.networks.classifier import Classifier
from dgtf.networks.precision import float32_copy

_FORMAT = 1
_KEPT = ("embedding", "style", "looks")
# As a share of its length, bfloat16 moved an embedding of DINOv2 by at most 0.012 across a boundary between classes.
_CLOSE = 0.02


class CachedObserver:
    """An `Observer` of a classifier in which nothing changes but `last`, its last layer.

    In half precision, close calls are embedded again in float32, so that each label is the served model's.
    """

    def __init__(self, classifier: Classifier, last: keras.layers.Dense) -> None:
        self._last = last
        self._is_rough = any(layer.compute_dtype != "float32" for layer in all_layers(classifier))
        folder = files.cache_folder("embeddings")
        self._file = folder / f"{_identity(classifier, last)}.sqlite"
        self._file.touch()
        files.forget_unused(folder)
        self._observers: dict[str, Callable[[], Observer]] = {  # One for each table, made when it lacks an image.
            "images": cache(lambda: Observer(classifier)),
            "close_calls": cache(lambda: Observer(float32_copy(classifier))),
        }

    def __call__(self, examples: Examples, title: str = "Embedding") -> Outputs:
        if not len(examples):  # Only the network knows its outputs' widths.
            return self._observers["images"]()(examples)
        outputs = self._look_up("images", examples, title)
        if self._is_rough and len(close := close_calls(outputs, self._last.get_weights()[0])):
            exact = self._look_up("close_calls", examples[close], "Checking close calls")
            for name, column in vars(outputs).items():
                column[close] = getattr(exact, name)
        return outputs

    def embedding(self, examples: Examples) -> np.ndarray:
        """For fitting the last layer, before which no call is close."""
        return self._look_up("images", examples, "Embedding").embedding

    def _look_up(self, table: str, examples: Examples, title: str) -> Outputs:
        keys = [hashlib.sha256(image).digest() for images in examples.in_order() for image in images]
        with closing(sqlite3.connect(self._file, timeout=600)) as store:
            store.execute(f"CREATE TABLE IF NOT EXISTS {table} (key BLOB PRIMARY KEY, {', '.join(_KEPT)})")
            missing = {key: row for row, key in enumerate(keys) if not _find(store, table, key)}
            self._fill(store, table, examples[np.array(list(missing.values()), int)], list(missing), title)
            found = [[np.frombuffer(blob, np.float32) for blob in _find(store, table, key)] for key in keys]
        kernel, bias = self._last.get_weights()
        embedding, style, looks = map(np.stack, zip(*found, strict=True))
        if embedding.shape[1] != len(kernel):
            raise InputError(
                f"{len(kernel):,} features are too many for a probe. Choose a backbone that pools its maps."
            )
        return Outputs((embedding @ kernel + bias).astype(np.float32), embedding, style, looks)

    def _fill(self, store: sqlite3.Connection, table: str, examples: Examples, keys: list[bytes], title: str) -> None:
        with progress.task(title, len(keys)) as advance:
            for images in examples.in_order():
                outputs = self._observers[table]().of_pixels(images)
                batch, keys = keys[: len(images)], keys[len(images) :]
                columns = (map(np.ndarray.tobytes, getattr(outputs, name)) for name in _KEPT)
                with store:
                    store.executemany(
                        f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?, ?)", zip(batch, *columns, strict=True)
                    )
                advance(len(images))


def close_calls(outputs: Outputs, kernel: np.ndarray) -> np.ndarray:
    """The rows whose embedding lies near the boundary between its two likeliest classes."""
    second, first = np.argsort(outputs.logits)[:, -2:].T
    rows = np.arange(len(outputs))
    lead = outputs.logits[rows, first] - outputs.logits[rows, second]
    slope = np.linalg.norm(kernel.T[first] - kernel.T[second], axis=1)
    return rows[lead < _CLOSE * slope * np.linalg.norm(outputs.embedding, axis=1)]


def _find(store: sqlite3.Connection, table: str, key: bytes) -> tuple[bytes, ...]:
    return store.execute(f"SELECT {', '.join(_KEPT)} FROM {table} WHERE key = ?", [key]).fetchone() or ()


def _identity(classifier: Classifier, last: keras.layers.Dense) -> str:
    """Of the layers' settings and weights. Their names are left out: Keras numbers those anew for each model."""
    leaves = [layer for layer in all_layers(classifier) if len(all_layers(layer)) == 1 and layer is not last]
    settings = [(type(layer).__name__, {**layer.get_config(), "name": None}) for layer in leaves]
    digest = hashlib.sha256(json.dumps([_FORMAT, settings], default=str).encode())
    for weight in classifier.weights:
        if not any(weight is own for own in last.weights):
            digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:32]
