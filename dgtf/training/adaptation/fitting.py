"""Fitting a classifier to a site's images, with their labels or without."""

from typing import Any

import numpy as np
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

_STEPS = 100
_RATE_SHARE = 0.1
_LARGEST_HALF = 32
_STATISTICS_IMAGES = 256


class Fitter:
    """Changes `classifier` in place. It borrows the run's optimizer, whose rate is known to suit the backbone."""

    def __init__(self, classifier: Classifier, sources: Examples, recipe: dict[str, Any], *, labelled: bool) -> None:
        data, train = DataSettings.parse(recipe["data"]), TrainSettings.parse(recipe["train"])
        self.sources, self.seed, self._logits = sources, train.seed, Logits(classifier)
        self.half = min(max(train.batch_size // 2, 2), _LARGEST_HALF)
        augment = RandomFlip() if data.flip else None
        self.method = SiteTraining(classifier, labelled=labelled, augment=augment, seed=train.seed)
        rate = _RATE_SHARE * train.optimizer.learning_rate
        settings = train.optimizer.model_copy(update={"learning_rate": rate, "schedule": "cosine", "warmup": 0.1})
        optimizer = make_optimizer(settings, self.method.step, _STEPS)
        self.method.compile(optimizer, jit_compile=devices.choose_xla("auto"))
        self._start = [(variable, variable.numpy()) for variable in (*self.method.weights, *optimizer.variables)]

    def fit(self, site: Examples) -> None:
        """From the run's weights, whatever was fitted before."""
        self.undo()
        if self.method.labelled:
            self._train(site)
        elif not self.method.has_statistics:  # Where there are statistics, training adds little to them.
            # Half way from the first answers' shares to equal ones: either the shift or the site made them unequal.
            roots = np.sqrt(self.probabilities(site).mean(axis=0) + 1e-6)
            self.method.expected.assign(roots / roots.sum())
            self._train(site)
        self.match_statistics(site)

    def undo(self) -> None:
        for variable, value in self._start:
            variable.assign(value)

    def probabilities(self, examples: Examples) -> np.ndarray:
        return softmax(self._logits(examples) / self.method.classifier.temperature, axis=1)

    def match_statistics(self, examples: Examples) -> None:
        rows = np.random.default_rng(self.seed).permutation(len(examples))[:_STATISTICS_IMAGES]
        self.method.match_statistics(examples.images.read(rows))

    def _train(self, site: Examples) -> None:
        random, domains = np.random.default_rng(self.seed), np.repeat([0, 1], self.half)
        with progress.task("Adapting", _STEPS) as advance:
            for _ in range(_STEPS):
                halves = [each[random.choice(len(each), self.half)] for each in (self.sources, site)]
                images = np.concatenate([each.images.read(np.arange(self.half)) for each in halves])
                labels = np.concatenate([each.labels for each in halves])
                self.method.train_on_batch({"images": images, "domains": domains}, labels)
                advance(1)
