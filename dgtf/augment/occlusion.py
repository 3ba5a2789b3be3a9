"""Hiding parts of images and of feature maps."""

import keras
import tensorflow as tf

from dgtf.augment.noise import Noise, batch_size


def random_boxes(noise: Noise, images: tf.Tensor, side: float | tf.Tensor) -> tf.Tensor:
    """A mask with one box for each image, `side` of its height and width, centred anywhere in it."""
    centres = noise.uniform([2, batch_size(images), 1])
    rows, columns = (
        tf.abs((tf.range(length, dtype=tf.float32) + 0.5) / length - centres[axis]) < side / 2
        for axis, length in enumerate(images.shape[1:3])
    )
    return rows[:, :, None, None] & columns[:, None, :, None]


def drop_blocks(noise: Noise, features: tf.Tensor, rate: float, size: int) -> tf.Tensor:
    """Zeroes about `rate` of each channel, in squares that lie wholly inside it, and rescales the rest."""
    _, height, width, channels = features.shape
    size = min(size, height, width)
    corners = (height - size + 1, width - size + 1)
    chance = rate * height * width / (size**2 * corners[0] * corners[1])
    seeds = tf.cast(noise.uniform([batch_size(features), *corners, channels]) < chance, tf.float32)
    margin = [size - 1, size - 1]
    kept = 1 - tf.nn.max_pool2d(tf.pad(seeds, [[0, 0], margin, margin, [0, 0]]), size, 1, "VALID")
    return features * keras.ops.cast(tf.math.divide_no_nan(kept, tf.reduce_mean(kept)), features.dtype)
