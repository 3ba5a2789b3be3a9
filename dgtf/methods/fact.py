"""FACT (Xu et al., CVPR 2021): amplitude mix, and a mean teacher that holds the two views to one answer."""

from typing import Any

import tensorflow as tf

from dgtf.augment.appearance import AmplitudeMix
from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import FACTSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.method import Losses, Method


@register_method("fact")
class FACT(Method):
    """Learns each image and its amplitude-mixed copy, and a teacher's answer to one for the other (Xu et al., 2021).

    The teacher is the moving average of the classifier's weights. Only the classifier is evaluated.
    """

    Settings = FACTSettings

    def create_networks(self) -> None:
        self.mix = AmplitudeMix(self.settings.strength)
        self.teacher = [
            self.add_weight(shape=weight.shape, initializer="zeros", trainable=False, autocast=False)
            for weight in self.classifier.trainable_weights
        ]
        self._follow(1.0)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        # A plain mean at first, so that the starting weights do not linger.
        self._follow(tf.maximum(1 / tf.cast(self.step + 1, self.dtype), 1 - self.settings.momentum))
        return super().train_step(data)

    def compute_losses(self, batch: Batch) -> Losses:
        raw = self.perturbed(batch.images)
        both = batch.joined(batch).with_images(tf.concat([raw, self.mix(raw, training=True)], axis=0))
        logits = self.classifier(both.images, training=True)
        taught = zip(self.classifier.trainable_weights, map(tf.convert_to_tensor, self.teacher), strict=True)
        with self.sandbox("teacher", list(taught)):
            crossed = tf.concat(
                tf.split(self.classifier(tf.stop_gradient(both.images), training=True), 2)[::-1], axis=0
            )
        wanted, given = (
            tf.nn.log_softmax(each / self.settings.temperature) for each in (tf.stop_gradient(crossed), logits)
        )
        divergence = 2 * tf.reduce_mean(tf.reduce_sum(tf.exp(wanted) * (wanted - given), axis=1))
        weight = self.settings.weight * tf.exp(-5 * (1 - self.ramp(0, self.settings.warmup)) ** 2)
        return Losses({"task": self.task_loss(both, logits), "teacher": weight * divergence}, tf.split(logits, 2)[0])

    def _follow(self, rate: float | tf.Tensor) -> None:
        for kept, weight in zip(self.teacher, self.classifier.trainable_weights, strict=True):
            kept.assign(kept + rate * (weight - kept))
