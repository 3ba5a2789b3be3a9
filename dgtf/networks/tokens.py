"""The layers of a vision transformer that Keras lacks."""

from typing import Any

import keras
import tensorflow as tf

from dgtf.augment.noise import Noise, batch_size


@keras.saving.register_keras_serializable("dgtf")
class Tokens(keras.layers.Layer):
    """From a map of patches to a sequence: the class token, and then each patch with its position added."""

    def build(self, shape: tuple[int, ...]) -> None:
        _, height, width, channels = shape
        self.class_token = self.add_weight(name="class_token", shape=(1, 1, channels), initializer="zeros")
        self.positions = self.add_weight(name="positions", shape=(1, height * width, channels), initializer="zeros")

    def call(self, patches: tf.Tensor) -> tf.Tensor:
        placed = tf.reshape(patches, [-1, *self.positions.shape[1:]]) + self.positions
        return tf.concat([tf.tile(self.class_token, [batch_size(patches), 1, 1]), placed], axis=1)


@keras.saving.register_keras_serializable("dgtf")
class PatchDropout(keras.layers.Layer):
    """In training, leaves out a share of each image's patches (Liu et al., 2023). That saves as much of the work."""

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate, self.noise = rate, Noise(0)
        self.built = True

    def call(self, tokens: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return tokens
        patches = tokens.shape[1] - 1
        order = tf.argsort(self.noise.uniform([batch_size(tokens), patches]))
        kept = order[:, : max(round(patches * (1 - self.rate)), 1)]
        return tf.gather(tokens, tf.pad(kept + 1, [[0, 0], [1, 0]]), batch_dims=1)  # The class token stays first.

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int | None, ...]:
        return shape[0], None, shape[2]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self.rate}


@keras.saving.register_keras_serializable("dgtf")
class LayerScale(keras.layers.Layer):
    """A learned gain for each channel."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.gain = self.add_weight(name="gain", shape=shape[-1:], initializer="ones")

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        return tokens * self.gain
