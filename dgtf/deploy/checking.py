"""Compares an export with the Keras model, on images that neither was trained on."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from dgtf.data.index import Index
from dgtf.data.places import evenly_spaced
from dgtf.data.protocol import label_numbers
from dgtf.deploy.models import Model
from dgtf.deploy.prediction import probabilities_of, read_in_batches
from dgtf.errors import InputError

SAMPLE, _SHORT_SAMPLE = 256, 32
DRIFT_LIMITS = {None: 1e-3, "float16": 0.02, "int8": 0.15}
_ACCURACY_LIMIT = 0.03
_CHANGED_LABELS_LIMIT = 0.05


@dataclass(frozen=True)
class Comparison:
    """The export's probabilities and the Keras model's, for the same images."""

    found: np.ndarray
    expected: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def accuracies(self) -> list[float]:
        return [float(np.mean(each.argmax(axis=1) == self.labels)) for each in (self.found, self.expected)]

    @property
    def changed(self) -> int:
        """Accuracy alone misses this: changes for better and for worse cancel."""
        return int(np.sum(self.found.argmax(axis=1) != self.expected.argmax(axis=1)))

    @property
    def drift(self) -> float:
        """The share of an image's probability that moved between classes, on average."""
        return float(np.abs(self.found - self.expected).sum(axis=1).mean() / 2)

    def strays(self, quantize: str | None, total: int) -> bool:
        """Whether a comparison of `total` images that begins so must fail, however well the rest agree."""
        # In float32, only a tie can change a label.
        changes_labels = bool(quantize) and self.changed > max(1, _CHANGED_LABELS_LIMIT * total)
        return changes_labels or not self.drift * len(self) <= DRIFT_LIMITS[quantize] * total

    def passes(self, quantize: str | None) -> bool:
        accuracy, keras_accuracy = self.accuracies
        loses_accuracy = keras_accuracy - accuracy > max(_ACCURACY_LIMIT, 3 / len(self))
        return not (loses_accuracy or self.strays(quantize, len(self)))

    def __str__(self) -> str:
        accuracy, keras_accuracy = self.accuracies
        return (
            f"on {len(self)} images it scores {accuracy:.1%} where Keras scores {keras_accuracy:.1%}, "
            f"{self.changed / len(self):.1%} of the labels changed, and {self.drift:.1%} of the probability moved"
        )


class Checker:
    """Asks the Keras model about an image once, and only when a comparison gets as far as that image."""

    def __init__(self, keras: Model, rows: Index) -> None:
        self.keras, self.rows = keras, rows[evenly_spaced(len(rows), SAMPLE)]
        self._expected: dict[Path, np.ndarray] = {}

    @classmethod
    def short(cls, keras: Model, rows: Index, measured: np.ndarray | None) -> Self:
        """For a model that has just been scored. `measured` has its exact probabilities of all the rows, if known."""
        places = evenly_spaced(len(rows), _SHORT_SAMPLE)
        checker = cls(keras, rows[places])
        if measured is not None:
            checker._expected = dict(zip(checker.rows.files, measured[places], strict=True))
        return checker

    def compare(self, exported: Model, quantize: str | None) -> Comparison:
        """Stops as soon as the export cannot pass."""
        labels = dict(zip(self.rows.files, label_numbers(self.rows.labels, exported.class_names), strict=True))
        read, found, comparison = list[Path](), list[np.ndarray](), None
        for batch in read_in_batches(exported, self.rows.files, "Checking"):
            if not (paths := [path for path in batch.paths if str(path) not in batch.unreadable]):
                continue
            if new := [path for path in paths if path not in self._expected]:
                self._expected |= zip(new, probabilities_of(self.keras, new)[0], strict=True)
            read += paths
            found += list(exported.answer(batch.images).probabilities)
            expected = [self._expected[path] for path in read]
            comparison = Comparison(np.array(found), np.array(expected), np.array([labels[path] for path in read]))
            if comparison.strays(quantize, len(self.rows)):
                break
        if comparison is None:
            raise InputError(f"No validation image in {self.rows.root} can be read, so the export cannot be checked.")
        return comparison

    def latency_ms(self, exported: Model) -> float:
        image, seconds = [exported.read(next(iter(self._expected)))], []
        for _ in range(9):
            start = time.perf_counter()
            exported.answer(image)
            seconds.append(time.perf_counter() - start)
        return 1000 * statistics.median(seconds)
