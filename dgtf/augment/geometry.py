"""Crops, flips, turns and blur, drawn for each image."""

from typing import Any

import keras
import numpy as np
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
        columns = tf.range(tf.shape(images)[2])
        order = tf.where(self.chance(images, 0.5)[:, :, 0, 0], columns[::-1], columns)
        return tf.ensure_shape(tf.gather(images, order, axis=2, batch_dims=1), images.shape)


@keras.saving.register_keras_serializable("dgtf")
class RandomQuarterTurn(Augmentation):
    """Turns each square image by 0, 90, 180 or 270 degrees."""

    def vary(self, images: tf.Tensor) -> tf.Tensor:
        images = tf.where(self.chance(images, 0.5), tf.reverse(images, [1, 2]), images)
        return tf.where(self.chance(images, 0.5), tf.reverse(tf.transpose(images, [0, 2, 1, 3]), [1]), images)


@keras.saving.register_keras_serializable("dgtf")
class RandomResizedCrop(Augmentation):
    """Stretches a window to the whole image. It has from `area` to all of the area, and 3/4 to 4/3 of the shape.

    Keras's `RandomZoom` does not compile under XLA.
    """

    def __init__(self, area: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.area = area

    def vary(self, images: tf.Tensor) -> tf.Tensor:
        size, shape, *places = tf.unstack(self.noise.uniform([4, batch_size(images), 1]))
        area = self.area + (1 - self.area) * size
        ratio = tf.exp((2 * shape - 1) * tf.minimum(float(np.log(4 / 3)), -tf.math.log(area)))  # So that it fits.
        weights = []
        for side, place, length in zip((area / ratio, area * ratio), places, images.shape[1:3], strict=True):
            pixels, side = tf.range(length, dtype=tf.float32), tf.sqrt(side)
            centres = place * (1 - side) * length + side * (pixels + 0.5) - 0.5
            weights.append(tf.nn.relu(1 - tf.abs(centres[:, :, None] - pixels)))
        return _resampled(images, *weights)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "area": self.area}


@keras.saving.register_keras_serializable("dgtf")
class RandomBlur(Augmentation):
    """Blurs each image by a Gaussian whose deviation is from U(0, `pixels`).

    Keras's `RandomGaussianBlur` darkens the border.
    """

    def __init__(self, pixels: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pixels = pixels

    def vary(self, images: tf.Tensor) -> tf.Tensor:
        deviation = self.pixels * self.noise.uniform([batch_size(images), 1, 1]) + 1e-3
        gaps = (np.subtract.outer(*[np.arange(length, dtype=np.float32)] * 2) for length in images.shape[1:3])
        return _resampled(images, *(tf.exp(-0.5 * tf.square(gap / deviation)) for gap in gaps))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pixels": self.pixels}


def _resampled(images: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Each new row and column is a weighted mean of the old. The weights are images by new by old."""
    rows, columns = (tf.cast(each / tf.reduce_sum(each, 2, keepdims=True), images.dtype) for each in (rows, columns))
    return tf.einsum("bxw,bywc->byxc", columns, tf.einsum("byh,bhwc->bywc", rows, images))
