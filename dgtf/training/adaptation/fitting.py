"""Training a classifier on a site's images, with their labels or with its own surest answers."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from scipy.special import softmax

from dgtf import progress
from dgtf.augment.geometry import RandomFlip
from dgtf.data.batches import Examples
from dgtf.evaluation.inference import Logits
from dgtf.networks.classifier import Classifier
from dgtf.recipe.schema import DataSettings, TrainSettings
from dgtf.training import devices
from dgtf.training.adaptation.method import SiteTraining
from dgtf.training.optimizers import make_optimizer

ROUNDS, ROUND_STEPS = 4, 25
_RATE_SHARE = 0.3
_LARGEST_HALF = 32
_STATISTICS_IMAGES = 256

Teacher = Callable[[], tuple[np.ndarray, np.ndarray]]  # The site's rows to train on, and their labels.


class Fitter:
    """Changes `classifier` in place. It borrows the run's optimizer, whose rate is known to suit the backbone."""

    def __init__(self, classifier: Classifier, sources: Examples, data: DataSettings, train: TrainSettings) -> None:
        self.sources, self.seed, self.logits = sources, train.seed, Logits(classifier)
        self.half = min(max(train.batch_size // 2, 2), _LARGEST_HALF)
        self.method = SiteTraining(classifier, augment=RandomFlip() if data.flip else None, seed=train.seed)
        rate = _RATE_SHARE * train.optimizer.learning_rate
        settings = train.optimizer.model_copy(update={"learning_rate": rate, "schedule": "cosine", "warmup": 0.1})
        optimizer = make_optimizer(settings, self.method.step, ROUNDS * ROUND_STEPS)
        self.method.compile(optimizer, jit_compile=devices.choose_xla("auto"))
        self._start = [(variable, variable.numpy()) for variable in (*self.method.weights, *optimizer.variables)]

    def undo(self) -> None:
        for variable, value in self._start:
            variable.assign(value)

    def answers(self, examples: Examples) -> np.ndarray:
        return self.logits(examples).argmax(axis=1)

    def match_statistics(self, examples: Examples) -> None:
        rows = np.random.default_rng(self.seed).permutation(len(examples))[:_STATISTICS_IMAGES]
        self.method.match_statistics(examples.images.read(rows))

    def fit_unlabelled(self, site: Examples) -> None:
        def teacher() -> tuple[np.ndarray, np.ndarray]:
            self.match_statistics(site)
            return surer_half(softmax(self.logits(site, "Labelling"), axis=1))

        self._fit(site, teacher)

    def fit_labelled(self, site: Examples) -> None:
        self._fit(site, lambda: (np.arange(len(site)), site.labels))

    def _fit(self, site: Examples, teacher: Teacher) -> None:
        self.undo()
        random = np.random.default_rng(self.seed)
        with progress.task("Adapting", ROUNDS * ROUND_STEPS) as advance:
            for _ in range(ROUNDS):
                rows, labels = teacher()
                for _ in range(ROUND_STEPS):
                    known, new = random.choice(len(self.sources), self.half), random.choice(len(rows), self.half)
                    images = np.concatenate([self.sources.images.read(known), site.images.read(rows[new])])
                    inputs = {"images": tf.constant(images), "domains": np.repeat([0, 1], self.half)}
                    self.method.train_on_batch(inputs, np.concatenate([self.sources.labels[known], labels[new]]))
                    advance(1)
        self.match_statistics(site)


def surer_half(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and labels of the more confident half of each predicted class (Zou et al., 2018).

    One threshold for all would drop the classes that the shift has hurt most. Nothing pushes the classes to be equal.
    """
    labels, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    medians = {label: np.median(confidence[labels == label]) for label in set(labels)}
    rows = np.flatnonzero(confidence >= [medians[label] for label in labels])
    return rows, labels[rows].astype(np.int32)
