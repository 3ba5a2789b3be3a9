"""An image's palette: its mean colour, and a root of its colours' covariance."""

import tensorflow as tf

_FLOOR = 1e-4  # Of a variance, for pixels in -1..1. A grey image's covariance has no root without it.


def planes(images: tf.Tensor) -> tf.Tensor:
    """As (image, channel, pixel): means over the last axis are much faster."""
    return tf.transpose(tf.reshape(images, [-1, images.shape[1] * images.shape[2], 3]), [0, 2, 1])


def palette(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Of `planes`, the means as a column, and the lower triangular root."""
    mean = tf.reduce_mean(pixels, 2, keepdims=True)
    covariance = tf.matmul(pixels - mean, pixels - mean, transpose_b=True) / pixels.shape[2]
    return mean, tf.linalg.cholesky(covariance + _FLOOR * tf.eye(3, dtype=pixels.dtype))


def painted(drawings: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Each drawing with its channels standardised, and then mixed into its counterpart's palette, within -1..1.

    The covariance is met only as far as the drawing's channels are uncorrelated and its pixels need no clipping.
    """
    pixels, (mean, root) = planes(drawings), palette(planes(like))
    centred = pixels - tf.reduce_mean(pixels, 2, keepdims=True)
    gains = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), 2) + _FLOOR)
    pixels = tf.clip_by_value((root * gains[:, None]) @ centred + mean, -1, 1)
    return tf.reshape(tf.transpose(pixels, [0, 2, 1]), [-1, *drawings.shape[1:]])
