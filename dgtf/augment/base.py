"""What all random layers share."""

from typing import Any

import keras
import tensorflow as tf

from dgtf.augment.noise import Noise, batch_size


class Augmentation(keras.layers.Layer):
    """Calls `vary` in training. Works in float32: half precision cannot hold an image's spectrum."""

    def __init__(self, *, seed: int | None = None, **kwargs: Any) -> None:
        kwargs.setdefault("dtype", keras.config.floatx())
        super().__init__(**kwargs)
        self.seed = seed
        self.noise = Noise(seed)
        self.built = True

    def vary(self, images: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.vary(tf.cast(images, self.compute_dtype)) if training else images

    def chance(self, images: tf.Tensor, probability: float, channels: int = 1) -> tf.Tensor:
        """A coin for each image, or for each of its channels, shaped to broadcast over it."""
        return self.noise.uniform([batch_size(images), 1, 1, channels]) < probability

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}
