"""DropBlock (Ghiasi et al., 2018): drop squares of late feature maps."""

import tensorflow as tf

from dgtf.augment.occlusion import drop_blocks
from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import DropBlockSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.checks import feature_maps
from dgtf.stepping.method import Losses, Method


@register_method("dropblock")
class DropBlock(Method):
    """Drops squares of the feature maps that `stages` give, by default the last two (Ghiasi et al., 2018)."""

    Settings = DropBlockSettings

    def create_networks(self) -> None:
        self.stages = list(self.settings.stages) or feature_maps(self.classifier)[-2:]
        feature_maps(self.classifier, self.stages)

    def compute_losses(self, batch: Batch) -> Losses:
        def drop(features: tf.Tensor) -> tf.Tensor:
            return drop_blocks(self.noise, features, self.settings.rate, self.settings.block_size)

        logits = self.classifier.through(dict.fromkeys(self.stages, drop), self.perturbed(batch.images), training=True)
        return Losses({"task": self.task_loss(batch, logits)}, logits)
