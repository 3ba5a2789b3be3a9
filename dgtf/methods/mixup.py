"""Mixup (Zhang et al., 2018) between domains, as in DomainBed: blend two images, and their labels."""

import tensorflow as tf

from dgtf.augment.noise import batch_size
from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import MixupSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.method import Losses, Method


@register_method("mixup")
class Mixup(Method):
    """Blends each image and its label with one from another domain, or with any if there is one domain."""

    Settings = MixupSettings

    def compute_losses(self, batch: Batch) -> Losses:
        batch, count = batch.with_images(self.perturbed(batch.images)), batch_size(batch.images)
        is_foreign = tf.cast(batch.domains[:, None] != batch.domains, tf.float32)
        others = batch.take(tf.argmax(is_foreign + self.noise.uniform([count, count]), axis=1))
        share = tf.cast(self.noise.beta(self.settings.alpha, [count]), self.dtype)
        share = tf.minimum(
            share, 1 - share
        )  # Each image stays mostly itself, so the training accuracy means something.
        blended = batch.images + share[:, None, None, None] * (others.images - batch.images)
        logits = self.classifier(blended, training=True)
        loss = self.task_loss(batch.weighted(1 - share), logits) + self.task_loss(others.weighted(share), logits)
        return Losses({"task": loss}, logits)
