"""GroupDRO (Sagawa et al., ICLR 2020): weigh most the domains that have done worst."""

import tensorflow as tf

from dgtf.augment.noise import batch_size
from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import GroupDROSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.method import Losses, Method


@register_method("groupdro")
class GroupDRO(Method):
    """Descends a weighted sum of the domains' losses. Each step multiplies a weight by exp(`rate` times its loss)."""

    Settings = GroupDROSettings

    def create_networks(self) -> None:
        self.log_shares = self.add_weight(
            shape=[self.num_domains], initializer="zeros", trainable=False, autocast=False
        )

    def compute_losses(self, batch: Batch) -> Losses:
        logits = self.classifier(self.perturbed(batch.images), training=True)
        members = tf.one_hot(batch.domains, self.num_domains, dtype=self.dtype)
        counts, size = tf.reduce_sum(members, 0), tf.cast(batch_size(logits), self.dtype)

        def weighted_loss(shares: tf.Tensor) -> tf.Tensor:
            factors = tf.linalg.matvec(members, size * shares / tf.maximum(counts, 1))
            return self.task_loss(batch.weighted(factors), logits)

        # That sum is linear in the shares, so its slopes are the domains' losses, whatever loss was compiled.
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(ones := tf.ones_like(counts))
            total = weighted_loss(ones)
        losses, present = tf.stop_gradient(tape.gradient(total, ones)), tf.minimum(counts, 1)
        # From their mean, or a domain would gain weight only for being drawn more often than another.
        raised = self.log_shares + self.settings.rate * present * (
            losses - tf.reduce_sum(losses) / tf.reduce_sum(present)
        )
        self.log_shares.assign(raised)  # `recording` keeps it, as it does batch norm's statistics.
        return Losses({"task": weighted_loss(tf.nn.softmax(tf.where(counts > 0, raised, raised.dtype.min)))}, logits)
