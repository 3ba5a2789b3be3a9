"""Cutout (DeVries and Taylor, 2017): grey out one box in each image."""

import keras
import tensorflow as tf

from dgtf.augment.occlusion import random_boxes
from dgtf.methods.base import Losses, Method
from dgtf.methods.batch import Batch
from dgtf.settings.methods import CutoutSettings


@keras.saving.register_keras_serializable("dgtf")
class Cutout(Method):
    Settings = CutoutSettings

    def compute_losses(self, batch: Batch) -> Losses:
        images = self.perturbed(batch.images)
        hidden = random_boxes(self.noise, images, self.settings.side)
        logits = self.classifier(tf.where(hidden, tf.cast(127.5, images.dtype), images), training=True)
        return Losses({"task": self.task_loss(batch, logits)}, logits)
