"""DropBlock (Ghiasi et al., 2018): drop squares of late feature maps."""

import keras
import tensorflow as tf

from dgtf.augment.occlusion import drop_blocks
from dgtf.methods.base import Losses, Method
from dgtf.methods.batch import Batch
from dgtf.methods.checks import feature_maps
from dgtf.settings.methods import DropBlockSettings


@keras.saving.register_keras_serializable("dgtf")
class DropBlock(Method):
    Settings = DropBlockSettings

    def create_networks(self) -> None:
        self.stages = list(self.settings.stages) or feature_maps(self.classifier)[-2:]
        feature_maps(self.classifier, self.stages)

    def compute_losses(self, batch: Batch) -> Losses:
        def drop(features: tf.Tensor) -> tf.Tensor:
            return drop_blocks(self.noise, features, self.settings.rate, self.settings.block_size)

        logits = self.classifier.through(dict.fromkeys(self.stages, drop), self.perturbed(batch.images), training=True)
        return Losses({"task": self.task_loss(batch, logits)}, logits)
