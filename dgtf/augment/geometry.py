"""Crops and flips, drawn for each image."""

from typing import Any

import keras
import tensorflow as tf

from dgtf.augment.base import Augmentation
from dgtf.augment.noise import batch_size


@keras.saving.register_keras_serializable("dgtf")
class RandomCrop(Augmentation):
    """Cuts a window from each image: anywhere in training, the centre otherwise."""

    def __init__(self, height: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.height, self.width = height, width

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        if training:
            return self.vary(images)
        top, left = (images.shape[1] - self.height) // 2, (images.shape[2] - self.width) // 2
        return images[:, top : top + self.height, left : left + self.width]

    def vary(self, images: tf.Tensor) -> tf.Tensor:
        for axis, size in ((1, self.height), (2, self.width)):
            starts = self.noise.below(images.shape[axis] - size + 1, [batch_size(images), 1])
            images = tf.gather(images, starts + tf.range(size), axis=axis, batch_dims=1)
        return tf.ensure_shape(images, [None, self.height, self.width, None])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "height": self.height, "width": self.width}


@keras.saving.register_keras_serializable("dgtf")
class RandomFlip(Augmentation):
    """Mirrors half of the images, left to right."""

    def vary(self, images: tf.Tensor) -> tf.Tensor:
        return tf.where(self.chance(images, 0.5), tf.reverse(images, [2]), images)
