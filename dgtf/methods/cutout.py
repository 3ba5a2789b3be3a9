"""Cutout (DeVries and Taylor, 2017): grey out one box in each image."""

from typing import ClassVar

import tensorflow as tf

from dgtf.augment.occlusion import random_boxes
from dgtf.methods.catalogue import register_method
from dgtf.settings.base import Fraction, MethodSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.method import Losses, Method


class CutoutSettings(MethodSettings):
    name: str = "cutout"
    side: Fraction = 0.5

    search_space: ClassVar = {"side": {"min": 0.2, "max": 0.7}}


@register_method("cutout")
class Cutout(Method):
    """Greys out one box in each image (DeVries and Taylor, 2017). `side` is the box's, as a share of the image's."""

    Settings = CutoutSettings

    def compute_losses(self, batch: Batch) -> Losses:
        images = self.perturbed(batch.images)
        hidden = random_boxes(self.noise, images, self.settings.side)
        logits = self.classifier(tf.where(hidden, tf.cast(127.5, images.dtype), images), training=True)
        return Losses({"task": self.task_loss(batch, logits)}, logits)
