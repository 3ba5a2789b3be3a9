"""DSU (Li et al., ICLR 2022): treat each sample's feature statistics as uncertain, and draw new ones."""

import tensorflow as tf

from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import DSUSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.checks import early_stages
from dgtf.stepping.method import Losses, Method

_EPSILON = 1e-6


@register_method("dsu")
class DSU(Method):
    """Moves each sample's channel means and deviations by noise as wide as the batch's own spread (Li et al., 2022)."""

    Settings = DSUSettings

    def create_networks(self) -> None:
        self.stages = early_stages(self.classifier, self.settings.stages, or_tokens=True)

    def compute_losses(self, batch: Batch) -> Losses:
        hooks = dict.fromkeys(self.stages, self.redrawn)
        logits = self.classifier.through(hooks, self.perturbed(batch.images), training=True)
        return Losses({"task": self.task_loss(batch, logits)}, logits)

    def redrawn(self, features: tf.Tensor) -> tf.Tensor:
        wide, is_on = tf.cast(features, self.dtype), self.noise.uniform() < self.settings.probability
        mean, variance = tf.nn.moments(wide, list(range(1, features.shape.rank - 1)), keepdims=True)
        deviation = tf.sqrt(variance + _EPSILON)

        def change(statistic: tf.Tensor) -> tf.Tensor:
            spread = tf.sqrt(tf.math.reduce_variance(statistic, axis=0) + _EPSILON)
            return spread * tf.cast(tf.where(is_on, self.noise.normal(tf.shape(statistic)), 0.0), self.dtype)

        stretch = change(deviation) / deviation
        return tf.cast(wide * (1 + stretch) + (change(mean) - mean * stretch), features.dtype)
