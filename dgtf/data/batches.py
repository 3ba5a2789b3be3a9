"""Labelled images, and the order in which training meets them."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Self

import numpy as np
import tensorflow as tf

from dgtf.data.checks.copies import first_copies
from dgtf.data.index import Index
from dgtf.data.pixels.cache import DecodedImages
from dgtf.data.protocol import label_numbers
from dgtf.networks.classifier import Classifier
from dgtf.settings.scale import ANY_DEPTH, Scale

_FIRST_BATCH = 16


@dataclass(frozen=True)
class Examples:
    """The readable rows of an index. `unreadable` gives the reason for each of the others."""

    index: Index
    labels: np.ndarray
    images: DecodedImages
    unreadable: dict[str, str]

    @classmethod
    def load(
        cls, index: Index, classes: list[str], size: tuple[int, int], resize: str, scale: Scale = ANY_DEPTH
    ) -> Self:
        decoded = DecodedImages(index, size, resize, scale)
        unreadable = {str(index.root / index.paths[row]): reason for row, reason in decoded.faults.items()}
        rows = np.setdiff1d(np.arange(len(index)), list(decoded.faults))
        return cls(index[rows], label_numbers(index.labels[rows], classes), decoded[rows], unreadable)

    @classmethod
    def for_classifier(cls, index: Index, classifier: Classifier) -> Self:
        return cls.load(index, classifier.class_names, classifier.image_size, classifier.resize, classifier.scale)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, index=self.index[rows], labels=self.labels[rows], images=self.images[rows])

    @property
    def checksum(self) -> int:
        """Of the pixels and labels, in order."""
        return zlib.crc32(np.stack([self.images.checksums, self.labels]).tobytes())

    def recorded(self) -> list[list]:
        """The rows as `split.json` has them."""
        index, images = self.index, self.images
        rows = zip(index.paths, index.labels, index.domains, images.checksums.tolist(), strict=True)
        return [
            [*row, fingerprint, group, likeness]
            for row, group, (fingerprint, likeness) in zip(rows, index.groups, images.prints, strict=True)
        ]

    def copies(self) -> np.ndarray:
        """As `find_copies` gives it."""
        return first_copies(self.index.files, self.images.prints, self.images.scale)

    def in_order(self, batch_size: int = 64) -> Iterator[np.ndarray]:
        """The first batch is small, so that a slow network's progress soon has a forecast."""
        for start, stop in pairwise([0, *range(_FIRST_BATCH, len(self), batch_size), len(self)] if len(self) else []):
            yield self.images.read(np.arange(start, stop))


class BatchOrder:
    """The rows of each step's batch, as a function of the seed and the step.

    Each domain is its own endless series of shuffled passes. A batch has `lanes` of equal width, which take turns
    within it, so any slice of whole turns, such as a replica's, is balanced too.

    By default each domain has a lane. With fewer lanes, the domains are dealt out among them, and each step draws
    one domain from each lane. A domain never changes lane, so a method that holds a lane out holds its domains out.
    With `number_lanes`, a batch's domain numbers are its lanes', and so each number is in every batch.
    """

    def __init__(
        self,
        examples: Examples,
        batch_size: int,
        seed: int,
        balance_classes: bool,
        *,
        lanes: int = 0,
        number_lanes: bool = False,
    ) -> None:
        self.members = [np.flatnonzero(examples.index.domains == name) for name in examples.index.domain_names]
        self.labels, self.seed, self.balance_classes = examples.labels, seed, balance_classes
        count, self.number_lanes = lanes or len(self.members), number_lanes
        dealt = np.random.default_rng(seed).permutation(len(self.members)).tolist()
        self.lanes = sorted(dealt[lane::count] for lane in range(count))
        self.per_domain = batch_size // count
        self._pass = lru_cache(maxsize=4 * len(self.members))(self._shuffle)

    def rows(self, step: int) -> np.ndarray:
        by_lane = []
        for domain, visits in self._drawn(step):
            size, positions = len(self.members[domain]), range(visits * self.per_domain, (visits + 1) * self.per_domain)
            by_lane.append([self._pass(domain, at // size)[at % size] for at in positions])
        return np.array(by_lane).T.ravel()

    def domains(self, step: int) -> np.ndarray:
        numbers = range(len(self.lanes)) if self.number_lanes else [domain for domain, _ in self._drawn(step)]
        return np.tile(np.array(numbers, np.int32), self.per_domain)

    def _drawn(self, step: int) -> Iterator[tuple[int, int]]:
        """Each lane's domain, and how often it was drawn before. A lane goes through its domains in shuffled rounds."""
        for number, lane in enumerate(self.lanes):
            rounds, place = divmod(step, len(lane))
            if len(lane) > 1:
                place = np.random.default_rng([self.seed, number, rounds, 1]).permutation(len(lane))[place]
            yield lane[place], rounds

    def _shuffle(self, domain: int, number: int) -> np.ndarray:
        random, rows = np.random.default_rng([self.seed, domain, number]), self.members[domain]
        if not self.balance_classes:
            return random.permutation(rows)
        classes = [rows[self.labels[rows] == label] for label in np.unique(self.labels[rows])]
        quota = -(-len(rows) // len(classes))
        evened = np.concatenate([np.resize(random.permutation(members), quota) for members in classes])
        return random.permutation(evened)[: len(rows)]


def training_batches(
    examples: Examples, order: BatchOrder, steps: range, replica: int = 0, replicas: int = 1
) -> tf.data.Dataset:
    """One replica's share of the batches of `steps`. Images stay uint8 until they reach the device."""
    size = order.per_domain * len(order.lanes) // replicas
    share = slice(replica * size, (replica + 1) * size)

    def read(step: np.int64) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = order.rows(int(step))[share]
        return examples.images.read(rows), examples.labels[rows], order.domains(int(step))[share]

    def batch(step: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        images, labels, domains = tf.numpy_function(read, [step], [examples.images.dtype, tf.int32, tf.int32])
        images = tf.ensure_shape(images, [size, *examples.images.shape])
        return {"images": images, "domains": tf.ensure_shape(domains, [size])}, tf.ensure_shape(labels, [size])

    # A parallel map reads ahead too. `prefetch` would warn of starvation at every compilation and validation.
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    # There is nothing to tune. The tuner's thread can miss the end of the data, and hold `fit` for up to a minute.
    options.autotune.enabled = False
    return tf.data.Dataset.range(steps.start, steps.stop).map(batch, num_parallel_calls=2).with_options(options)
