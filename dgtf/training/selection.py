"""Which weights a run ends with: the last, the best on validation, or one of three averages."""

import logging
from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf

from dgtf.keras_internals import all_layers
from dgtf.networks.classifier import Classifier
from dgtf.recipe.schema import TrainSettings
from dgtf.stepping.method import Method

log = logging.getLogger(__name__)

_SNAPSHOTS = 50
_FLOOR, _PATIENCE, _TOLERANCE = 3, 6, 1.3  # SWAD's Ns, Ne and r.


class Selection:
    """Keeps the last weights. Its subclasses keep their state in `variables`, for checkpoints."""

    def __init__(self, method: Method, settings: TrainSettings) -> None:
        self.method, self.settings = method, settings
        self.variables: list[tf.Variable] = []

    def after_step(self, before: int, step: int) -> None:
        pass

    def after_validation(self, step: int, score: float, loss: float) -> None:
        pass

    def apply(self, batches: Iterable[np.ndarray]) -> int:
        """Gives the method the chosen weights, and returns their step."""
        return self.settings.steps


class Best(Selection):
    def __init__(self, method: Method, settings: TrainSettings) -> None:
        super().__init__(method, settings)
        self.kept, (self.score, self.step) = _copies(method.weights), _on_host(np.float64(-1), np.int64(0))
        self.variables = [*self.kept, self.score, self.step]

    def after_validation(self, step: int, score: float, loss: float) -> None:
        if score >= self.score.numpy():
            _assign(self.variables, [*self.method.weights, score, step])

    def apply(self, batches: Iterable[np.ndarray]) -> int:
        _assign(self.method.weights, self.kept)
        return int(self.step.numpy())


class _Averaging(Selection):
    """Keeps a running mean of the classifier's trainable weights."""

    def __init__(self, method: Method, settings: TrainSettings) -> None:
        super().__init__(method, settings)
        self.weights, self.start = method.classifier.trainable_weights, settings.average_from * settings.steps
        self.means, (self.count,) = _copies(self.weights), _on_host(np.int64(0))
        self.variables = [*self.means, self.count]

    def add_snapshot(self) -> None:
        self.count.assign_add(1)
        self._move_means(tf.constant(1 / self.count.numpy(), tf.float32))

    @tf.function(autograph=False)
    def _move_means(self, share: tf.Tensor) -> None:
        for mean, weight in zip(self.means, self.weights, strict=True):
            mean.assign_add(tf.cast(share, mean.dtype) * (weight.value - mean))

    def apply(self, batches: Iterable[np.ndarray]) -> int:
        _assign(self.weights, self.means)
        recompute_batch_norm(self.method.classifier, batches)
        return self.settings.steps


class Average(_Averaging):
    """The mean of about 50 snapshots of the classifier, from `average_from` to the end."""

    def after_step(self, before: int, step: int) -> None:
        period = max(1, round((self.settings.steps - self.start) / _SNAPSHOTS))
        if (step > self.start and step // period > before // period) or step == self.settings.steps:
            self.add_snapshot()


class SWAD(_Averaging):
    """The mean over every step of the valley in the validation loss (Cha et al., 2021).

    The valley starts at the first validation that the next two do not beat. It ends at the last one before six in a
    row are over 1.3 times the mean of those three.
    """

    def __init__(self, method: Method, settings: TrainSettings) -> None:
        super().__init__(method, settings)
        self.valley = _copies(self.weights)  # The mean up to the last validation that was inside it.
        # The losses since the start, as far as they set the limit; the latest run over it; the valley's last step.
        self.floor, self.over, self.end = _on_host(np.full(_FLOOR, np.inf), np.int64(0), np.int64(0))
        self.variables += [*self.valley, self.floor, self.over, self.end]

    def after_step(self, before: int, step: int) -> None:
        if self.over.numpy() < _PATIENCE:
            self.add_snapshot()

    def after_validation(self, step: int, score: float, loss: float) -> None:
        floor, over = self.floor.numpy(), int(self.over.numpy())
        if over == _PATIENCE:
            return
        if np.isinf(floor).any():
            if loss < floor[0]:
                floor[:] = np.inf
                self.count.assign(0)
                self.add_snapshot()
            floor[np.isinf(floor).argmax()] = loss
        elif loss > _TOLERANCE * floor.mean():
            self.over.assign(over + 1)
            return
        _assign([*self.valley, self.floor, self.over, self.end], [*self.means, floor, 0, step])

    def apply(self, batches: Iterable[np.ndarray]) -> int:
        if np.isinf(self.floor.numpy()).any():
            log.warning(
                "The validation loss was still falling at the end, so SWAD had little to average. Train longer."
            )
        _assign(self.means, self.valley)
        super().apply(batches)
        return int(self.end.numpy())


class DiWA(_Averaging):
    """The mean of the ends of `branches` equal stretches that each start from the weights at `average_from`.

    They share the run's steps, so it costs no more than any other (after Ramé et al., 2022).
    """

    def __init__(self, method: Method, settings: TrainSettings) -> None:
        super().__init__(method, settings)
        self.trunk = _copies(method.classifier.weights)
        self.variables += self.trunk

    def after_step(self, before: int, step: int) -> None:
        forks = np.linspace(max(self.start, 1), self.settings.steps, self.settings.branches + 1)
        weights, passed = self.method.classifier.weights, (before < forks) & (forks <= step)
        if passed[0]:
            _assign(self.trunk, weights)
        if passed[1:].any():
            self.add_snapshot()
            if step < self.settings.steps:
                _assign(weights, self.trunk)


SELECTIONS = {"last": Selection, "best": Best, "average": Average, "swad": SWAD, "diwa": DiWA}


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


def _copies(weights: Iterable[keras.Variable]) -> list[tf.Variable]:
    """On the device: a step's work on them must not wait for it, or pass through the host."""
    return [tf.Variable(tf.convert_to_tensor(weight.value), trainable=False) for weight in weights]


def _on_host(*values: np.ndarray | np.number) -> list[tf.Variable]:
    with tf.device("CPU"):
        return [tf.Variable(value, trainable=False) for value in values]


def _assign(variables: Iterable, values: Iterable) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(tf.convert_to_tensor(value, variable.dtype))
