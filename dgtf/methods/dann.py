"""DANN (Ganin et al., 2016): learn features from which a critic cannot tell the domain."""

from collections.abc import Callable
from functools import partial

import keras
import tensorflow as tf
from keras import layers

from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import DANNSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.checks import feature_maps, warn_if_frozen
from dgtf.stepping.domain_game import DomainGame
from dgtf.stepping.method import Losses

_CRITIC_WIDTH = 256


@register_method("dann")
class DANN(DomainGame):
    """Trains a critic to tell the domains apart by their features, and the features to foil it (Ganin et al., 2016).

    The features are the last map, or sequence of tokens, averaged over its positions.
    """

    Settings = DANNSettings

    def create_networks(self) -> None:
        self.stage = feature_maps(self.classifier, or_tokens=True)[-1]
        warn_if_frozen(self.classifier, self.stage, "DANN's critic")
        hidden = [layers.Dense(_CRITIC_WIDTH, "relu") for _ in range(2)]
        inputs = keras.Input(self.classifier.feature_shapes[self.stage][-1:])
        self.critic = keras.Sequential([inputs, *hidden, layers.Dense(self.num_domains)], name="critic")

    def auxiliary_groups(self) -> dict[str, tuple[Callable[[], keras.Optimizer], list[keras.Variable]]]:
        return {"critic": (partial(keras.optimizers.Adam, 1e-3, beta_1=0.5), self.critic.trainable_weights)}

    def compute_losses(self, batch: Batch) -> Losses:
        maps = self.classifier.up_to(self.stage, self.perturbed(batch.images), training=True)
        logits = self.classifier.after(self.stage, maps, training=True)
        features = tf.reduce_mean(tf.cast(maps, self.dtype), list(range(1, maps.shape.rank - 1)))
        # At a fixed length, or the features could raise the critic's loss for ever by growing.
        features *= tf.math.rsqrt(tf.reduce_mean(tf.square(features), axis=1, keepdims=True) + 1e-6)
        weight = self.settings.weight * tf.tanh(5 * self.ramp(0, self.settings.warmup))
        terms = {"critic": self.critic_loss(batch, features), "fooling": weight * self.fooling_loss(batch, features)}
        return Losses({"task": self.task_loss(batch, logits), **terms}, logits)
