"""Representation self-challenging (Huang et al., ECCV 2020): mute what the answer leans on most."""

import keras
import tensorflow as tf

from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import RSCSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.checks import feature_maps
from dgtf.stepping.method import Losses, Method


@register_method("rsc")
class RSC(Method):
    """Mutes the channels or places of the last feature map that raise the true logit most (Huang et al., 2020).

    Only the `batch_share` of images whose true class then loses most probability are muted. That share is constant,
    as in DomainBed; the authors' code raises it from 0.3 by 0.2 every ten epochs.
    """

    Settings = RSCSettings

    def create_networks(self) -> None:
        self.stage = feature_maps(self.classifier)[-1]

    def compute_losses(self, batch: Batch) -> Losses:
        maps = self.classifier.up_to(self.stage, self.perturbed(batch.images), training=True)
        kept = tf.stop_gradient(self.kept(tf.stop_gradient(maps), batch.labels))
        logits = self.classifier.after(self.stage, maps * kept, training=True)
        return Losses({"task": self.task_loss(batch, logits)}, logits)

    def kept(self, maps: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """One for each feature that stays, and zero for each that is muted."""
        classes = len(self.classifier.class_names)
        truth = (
            labels if labels.shape[1:] == [classes] else tf.one_hot(tf.cast(tf.reshape(labels, [-1]), "int32"), classes)
        )

        def of_truth(scores: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(scores * tf.cast(truth, scores.dtype), axis=1)

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(maps)
            logits = self.classifier.after(self.stage, maps)
            true_logits = of_truth(logits)
        slopes, (_, height, width, _) = tf.cast(tape.gradient(true_logits, maps), self.dtype), maps.shape
        channels = _highest(tf.reduce_mean(slopes, [1, 2]), self.settings.feature_share)[:, None, None]
        # After global pooling every place has the same slope, so places are ranked by slope times value.
        by_place = tf.reshape(tf.reduce_sum(slopes * tf.cast(maps, self.dtype), 3), [-1, height * width])
        places = tf.reshape(_highest(by_place, self.settings.feature_share), [-1, height, width, 1])
        muted = tf.where(self.noise.uniform() < 0.5, channels, places)
        challenged = self.classifier.after(self.stage, maps * tf.cast(~muted, maps.dtype))
        is_chosen = _highest(of_truth(tf.nn.softmax(logits) - tf.nn.softmax(challenged)), self.settings.batch_share)
        return tf.cast(~(muted & is_chosen[:, None, None, None]), maps.dtype)


def _highest(values: tf.Tensor, share: float) -> tf.Tensor:
    """Marks that share of the last axis, to the nearest whole number."""
    ranks = tf.argsort(tf.argsort(values, direction="DESCENDING", stable=True))
    return tf.cast(ranks, tf.float32) + 0.5 < share * tf.cast(keras.ops.shape(values)[-1], tf.float32)
