"""A convolution whose kernel's gradient is one matrix product over the input's patches.

In bfloat16, oneDNN's own takes up to six times as long when the kernel is large and the maps are small.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf


def convolve(maps: tf.Tensor, kernel: tf.Tensor, strides: tuple[int, int]) -> tf.Tensor:
    """`tf.nn.conv2d(maps, kernel, strides, "VALID")`. Its gradient has a gradient too."""

    @tf.custom_gradient
    def convolved(maps: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            of_maps = tf.compat.v1.nn.conv2d_backprop_input(tf.shape(maps), kernel, upstream, [1, *strides, 1], "VALID")
            by_place = tf.reshape(upstream, [-1, kernel.shape[-1]])
            of_kernel = tf.matmul(_patches(maps, kernel.shape[:2], strides), by_place, transpose_a=True)
            return of_maps, tf.reshape(of_kernel, kernel.shape)

        return tf.nn.conv2d(maps, kernel, strides, "VALID"), gradients

    return convolved(maps, kernel)


def _patches(maps: tf.Tensor, size: tuple[int, int], strides: tuple[int, int]) -> tf.Tensor:
    """A row for each place of the kernel in each image. `tf.image.extract_patches` copies value by value."""
    _, height, width, channels = maps.shape
    pixels = np.arange(height * width).reshape(height, width)
    windows = np.lib.stride_tricks.sliding_window_view(pixels, tuple(size))[:: strides[0], :: strides[1]]
    gathered = tf.gather(tf.reshape(maps, [-1, height * width, channels]), windows.ravel(), axis=1)
    return tf.reshape(gathered, [-1, size[0] * size[1] * channels])
