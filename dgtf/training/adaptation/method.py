"""The step that teaches a classifier a site's look, while the sources' true labels hold it to its task."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dgtf.augment.appearance import amplitude_mixed
from dgtf.augment.geometry import RandomCrop
from dgtf.keras_internals import all_layers
from dgtf.stepping.batch import Batch
from dgtf.stepping.method import Losses, Method

_JITTER = 0.1
_DOUBT_WEIGHT = 0.3
_STATISTICS_BATCH = 32


class SiteTraining(Method):
    """A batch is source images and then as many of the site's. Each is amplitude-mixed with one from the other half.

    Unless they are `labelled`, the site's answers are made surer, and held near the class shares in `expected`.

    Batch norm follows the data in all but the last stage. That one's statistics are of classes more than of style,
    and a site with unequal classes would spoil them.
    """

    def __init__(self, classifier: keras.Model, *, labelled: bool, **kwargs: Any) -> None:
        super().__init__(classifier, **kwargs)
        self.labelled = labelled
        self.expected = keras.Variable("ones", [len(classifier.class_names)], trainable=False)
        self.jitter = RandomCrop(*classifier.image_size)
        for layer in self._early_norms():
            layer.trainable = True  # A frozen one would keep the sources' statistics.

    def compute_losses(self, batch: Batch) -> Losses:
        count = batch.images.shape[0]
        partners, share = np.roll(np.arange(count), count // 2), self.noise.uniform([count, 1, 1, 1])
        sources, site = tf.split(amplitude_mixed(batch.images, partners, share), 2)
        margins = [[0, 0], *([round(_JITTER * side)] * 2 for side in self.classifier.image_size), [0, 0]]
        site = self.jitter(tf.pad(site, margins, "SYMMETRIC"), training=True)
        features = tf.concat([self._early(sources), self._early(site)], axis=0)  # Each by its own statistics.
        for stage in self.classifier.stages[self._depth :]:
            features = stage(features, training=False)
        if self.labelled:
            return Losses({"task": self.task_loss(batch, features)}, features)
        known, unknown = tf.split(features, 2)
        task = self.task_loss(batch.take(tf.range(count // 2)), known)
        return Losses({"task": task, "doubt": _DOUBT_WEIGHT * doubt(unknown, self.expected)}, features)

    @property
    def has_statistics(self) -> bool:
        return bool(self._early_norms())

    def match_statistics(self, images: np.ndarray) -> None:
        """Makes the early batch norms' statistics the mean over batches of `images`."""
        if not (norms := self._early_norms()):
            return
        momenta = [layer.momentum for layer in norms]
        for seen, part in enumerate(np.array_split(images, -(-len(images) // _STATISTICS_BATCH))):
            for layer in norms:
                layer.momentum = seen / (seen + 1)
            self._early(tf.constant(part, tf.float32))
        for layer, momentum in zip(norms, momenta, strict=True):
            layer.momentum = momentum

    @property
    def _depth(self) -> int:
        """The last stage is the one before the head."""
        return max(len(self.classifier.stages) - 2, 1)

    def _early(self, features: tf.Tensor) -> tf.Tensor:
        for stage in self.classifier.stages[: self._depth]:
            features = stage(features, training=True)
        return features

    def _early_norms(self) -> list[keras.Layer]:
        layers = (layer for stage in self.classifier.stages[: self._depth] for layer in all_layers(stage))
        return [layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization)]


def doubt(logits: tf.Tensor, expected: tf.Tensor) -> tf.Tensor:
    """The mean entropy of the answers (Tent), plus the divergence of their mean from the `expected` shares (SHOT)."""
    logs = tf.nn.log_softmax(logits)
    shares = tf.reduce_mean(tf.exp(logs), axis=0)
    entropy = -tf.reduce_mean(tf.reduce_sum(tf.exp(logs) * logs, axis=1))
    return entropy + tf.reduce_sum(shares * tf.math.log(shares / expected + 1e-8))
