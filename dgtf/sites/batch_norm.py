"""Moves batch norm's statistics by how a site differs from source images of the same classes."""

import numpy as np
import tensorflow as tf

from dgtf.evaluation.moments import hooked, style_norms
from dgtf.networks.classifier import Classifier

_WIDEST_RATIO = 25.0  # Of variances. A channel that a site leaves all but flat must not have its noise blown up.


class Statistics:
    """Changes `classifier` in place. `moments` are the sources', from `class_moments`."""

    def __init__(self, classifier: Classifier, moments: np.ndarray) -> None:
        self._classifier, self._moments, self._norms = classifier, moments, style_norms(classifier)
        self._trained = [(norm.moving_mean.numpy(), norm.moving_variance.numpy()) for norm in self._norms]
        self._widths = [len(mean) for mean, _ in self._trained]
        images, channels = (
            tf.TensorSpec([None, *classifier.image_size, 3], tf.uint8),
            tf.TensorSpec([sum(self._widths)]),
        )
        self._restyled = tf.function(self._restyle, input_signature=[images, channels, channels], autograph=False)

    def match(self, images: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """To `images`, whose classes are taken to have these shares. It gives their new logits."""
        self.restore()
        mean, square = shares @ self._moments
        logits, moves = self._restyled(images, mean.astype(np.float32), (square - mean**2).clip(0).astype(np.float32))
        for norm, (gain, offset) in zip(self._norms, moves, strict=True):
            norm.moving_mean.assign((norm.moving_mean - offset) / gain)
            norm.moving_variance.assign((norm.moving_variance + norm.epsilon) / gain**2 - norm.epsilon)
        return logits.numpy()

    def restore(self) -> None:
        for norm, (mean, variance) in zip(self._norms, self._trained, strict=True):
            norm.moving_mean.assign(mean)
            norm.moving_variance.assign(variance)

    def _restyle(self, images: tf.Tensor, means: tf.Tensor, variances: tf.Tensor) -> tuple[tf.Tensor, list]:
        """One pass, in which each layer's input is given the sources' moments before the next layer sees it."""
        means, variances, moves = tf.split(means, self._widths), tf.split(variances, self._widths), {}

        def restyle(number: int, inputs: tf.Tensor) -> tf.Tensor:
            mean, variance = tf.nn.moments(inputs, list(range(inputs.shape.rank - 1)))
            ratio = (variances[number] + self._norms[number].epsilon) / (variance + self._norms[number].epsilon)
            gain = tf.sqrt(tf.clip_by_value(ratio, 1 / _WIDEST_RATIO, _WIDEST_RATIO))
            moves[number] = gain, means[number] - gain * mean
            return gain * inputs + moves[number][1]

        with hooked(self._norms, restyle):
            logits = self._classifier(images)
        return logits, [moves[number] for number in range(len(self._norms))]
