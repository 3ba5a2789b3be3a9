"""CutMix (Yun et al., 2019): paste a box from another image, and share the label by area."""

import tensorflow as tf

from dgtf.augment.occlusion import random_boxes
from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import CutMixSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.method import Losses, Method


@register_method("cutmix")
class CutMix(Method):
    """Pastes a box from another image, and shares the label by area (Yun et al., 2019)."""

    Settings = CutMixSettings

    def compute_losses(self, batch: Batch) -> Losses:
        batch = batch.with_images(self.perturbed(batch.images))
        others = batch.take(self.noise.partners(batch.images))
        area = self.noise.beta(self.settings.alpha) * tf.cast(
            self.noise.uniform() < self.settings.probability, "float32"
        )
        pasted = random_boxes(self.noise, batch.images, tf.sqrt(area))
        share = tf.reduce_mean(tf.cast(pasted, self.dtype), axis=[1, 2, 3])
        logits = self.classifier(tf.where(pasted, others.images, batch.images), training=True)
        loss = self.task_loss(batch.weighted(1 - share), logits) + self.task_loss(others.weighted(share), logits)
        return Losses({"task": loss}, logits)
