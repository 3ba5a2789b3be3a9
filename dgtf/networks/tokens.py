"""The layers of a vision transformer that Keras lacks."""

import keras
import tensorflow as tf

from dgtf.augment.noise import batch_size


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
class LayerScale(keras.layers.Layer):
    """A learned gain for each channel."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.gain = self.add_weight(name="gain", shape=shape[-1:], initializer="ones")

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        return tokens * self.gain
