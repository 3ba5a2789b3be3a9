"""Which weights a run ends with: the last, the best on validation, or an average."""

from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf

from dgtf.keras_internals import all_layers
from dgtf.networks.classifier import Classifier
from dgtf.recipe.schema import TrainSettings
from dgtf.stepping.method import Method

_SNAPSHOTS = 50


class Selection:
    """Keeps the last weights. Its subclasses keep their state in `variables`, for checkpoints."""

    def __init__(self, method: Method, settings: TrainSettings) -> None:
        self.method, self.settings = method, settings
        self.variables: list[tf.Variable] = []

    def after_step(self, before: int, step: int) -> None:
        pass

    def after_validation(self, step: int, score: float) -> None:
        pass

    def apply(self, batches: Iterable[np.ndarray]) -> int:
        """Gives the method the chosen weights, and returns their step."""
        return self.settings.steps


class Best(Selection):
    def __init__(self, method: Method, settings: TrainSettings) -> None:
        super().__init__(method, settings)
        self.kept, self.score, self.step = _copies(method.weights), *_copies([np.float64(-1), np.int64(0)])
        self.variables = [*self.kept, self.score, self.step]

    def after_validation(self, step: int, score: float) -> None:
        if score >= self.score.numpy():
            _assign(self.variables, [*self.method.get_weights(), score, step])

    def apply(self, batches: Iterable[np.ndarray]) -> int:
        _assign(self.method.weights, [value.numpy() for value in self.kept])
        return int(self.step.numpy())


class Average(Selection):
    """The mean of about 50 snapshots of the classifier, from `average_from` to the end."""

    def __init__(self, method: Method, settings: TrainSettings) -> None:
        super().__init__(method, settings)
        self.weights = method.classifier.trainable_weights
        self.means, (self.count,) = _copies(self.weights), _copies([np.int64(0)])
        self.variables = [*self.means, self.count]

    def after_step(self, before: int, step: int) -> None:
        start = self.settings.average_from * self.settings.steps
        period = max(1, round((self.settings.steps - start) / _SNAPSHOTS))
        if (step > start and step // period > before // period) or step == self.settings.steps:
            count = int(self.count.numpy()) + 1
            pairs = ((mean.numpy(), weight.numpy()) for mean, weight in zip(self.means, self.weights, strict=True))
            _assign(self.variables, [*(mean + (weight - mean) / count for mean, weight in pairs), count])

    def apply(self, batches: Iterable[np.ndarray]) -> int:
        _assign(self.weights, [mean.numpy() for mean in self.means])
        recompute_batch_norm(self.method.classifier, batches)
        return self.settings.steps


SELECTIONS = {"last": Selection, "best": Best, "average": Average}


def recompute_batch_norm(classifier: Classifier, batches: Iterable[np.ndarray]) -> None:
    """Sets the moving statistics to their plain mean over `batches`: averaged weights have none of their own."""
    norms = [layer for layer in all_layers(classifier) if isinstance(layer, keras.layers.BatchNormalization)]
    moving = [
        (each, norm.momentum) for norm in norms if norm.trainable for each in (norm.moving_mean, norm.moving_variance)
    ]
    if not moving:
        return

    @tf.function(autograph=False)
    def statistics(images: tf.Tensor) -> list[tf.Tensor]:
        # From zero, one update leaves (1 - momentum) times the batch's statistic.
        with keras.StatelessScope([(variable, tf.zeros(variable.shape)) for variable, _ in moving]) as scope:
            classifier(images, training=True)
        return [scope.get_current_value(variable) / (1 - momentum) for variable, momentum in moving]

    by_variable = zip(*(statistics(images) for images in batches), strict=True)
    _assign([variable for variable, _ in moving], [np.mean(values, axis=0) for values in by_variable])


def _copies(values: Iterable) -> list[tf.Variable]:
    with tf.device("CPU"):
        return [tf.Variable(np.array(value), trainable=False) for value in values]


def _assign(variables: Iterable, values: Iterable) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
