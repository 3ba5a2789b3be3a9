"""DDAIG (Zhou et al., AAAI 2020): learn a change to images that keeps their class and hides their domain."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import DDAIGSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.domain_game import DomainGame
from dgtf.stepping.method import Losses

_CRITIC_WIDTH = 32


@register_method("ddaig")
class DDAIG(DomainGame):
    """Trains on each image and on a copy that a generator has changed to fool a critic of domains (Zhou et al., 2020).

    A pixel moves by at most `strength` times half of its range.
    """

    Settings = DDAIGSettings

    def create_networks(self) -> None:
        self.generator = _generator(self.classifier.image_size, self.settings.width)
        self.critic = _critic(self.classifier.image_size, self.num_domains)

    def auxiliary_groups(self) -> dict[str, tuple[Callable[[], keras.Optimizer], list[keras.Variable]]]:
        default = partial(keras.optimizers.Adam, 1e-3, beta_1=0.5)
        return {role: (default, getattr(self, role).trainable_weights) for role in ("generator", "critic")}

    def changed(self, images: tf.Tensor) -> tf.Tensor:
        return images + 127.5 * self.settings.strength * tf.cast(self.generator(images), self.dtype)

    def compute_losses(self, batch: Batch) -> Losses:
        changed, share = self.changed(batch.images), self.settings.share
        both = tf.concat([self.perturbed(batch.images), changed], axis=0)
        logits, changed_logits = tf.split(self.classifier(both, training=True), 2)
        terms = {
            "task": (1 - share) * self.task_loss(batch, logits) + share * self.task_loss(batch, changed_logits),
            "critic": self.critic_loss(batch, batch.images),
            "fooling": share * self.fooling_loss(batch, changed),  # The generator's two terms weigh the same.
        }
        return Losses(terms, logits)

    def illustrate(self, images: tf.Tensor) -> dict[str, dict[str, tf.Tensor]]:
        return {"changed": {"raw": images, "changed": self.changed(images)}}


def _generator(size: tuple[int, int], width: int) -> keras.Model:
    """The paper's DoTNet: three residual blocks, the image's mean feature at every place, and a change within 1."""

    def normalised(x: Any, side: int) -> Any:
        x = layers.Conv2D(width, side, padding="same", use_bias=False)(x)
        return layers.GroupNormalization(width, epsilon=1e-5)(x)

    images = keras.Input((*size, 3))
    x = layers.ReLU()(normalised(layers.Rescaling(1 / 127.5, -1)(images), 3))
    for _ in range(3):
        x = x + normalised(layers.ReLU()(normalised(x, 3)), 3)
    context = layers.Conv2D(width, 1)(layers.GlobalAveragePooling2D(keepdims=True)(x))
    x = layers.ReLU()(normalised(x, 1) + context)
    return keras.Model(images, layers.Conv2D(3, 1, activation="tanh")(x), name="generator")


def _critic(size: tuple[int, int], domains: int | None) -> keras.Model:
    halvings = [layers.Conv2D(_CRITIC_WIDTH, 3, strides=2, padding="same", activation="relu") for _ in range(4)]
    head = [layers.GlobalAveragePooling2D(), layers.Dense(domains)]
    return keras.Sequential([keras.Input((*size, 3)), layers.Rescaling(1 / 127.5, -1), *halvings, *head], name="critic")
