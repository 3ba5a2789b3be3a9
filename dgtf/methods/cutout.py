"""Cutout (DeVries and Taylor, 2017): grey out one box in each image."""

import tensorflow as tf

from dgtf.augment.occlusion import random_boxes
from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import CutoutSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.method import Losses, Method


@register_method("cutout")
class Cutout(Method):
    """Greys out one box in each image (DeVries and Taylor, 2017). `side` is the box's, as a share of the image's."""

    Settings = CutoutSettings

    def compute_losses(self, batch: Batch) -> Losses:
        images = self.perturbed(batch.images)
        hidden = random_boxes(self.noise, images, self.settings.side)
        logits = self.classifier(tf.where(hidden, tf.cast(127.5, images.dtype), images), training=True)
        return Losses({"task": self.task_loss(batch, logits)}, logits)
