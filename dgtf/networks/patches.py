"""A convolution whose gradients are matrix products over the input's patches.

When the kernel is large and the maps are small, oneDNN's own take up to eight times as long: the kernel's gradient in
bfloat16, and the input's in float32.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf


def convolve(maps: tf.Tensor, kernel: tf.Tensor, strides: tuple[int, int]) -> tf.Tensor:
    """`tf.nn.conv2d(maps, kernel, strides, "VALID")`. Its gradient has a gradient too."""
    _, height, width, channels = maps.shape
    grid = np.arange(height * width).reshape(height, width)
    # The pixels under the kernel at each of its places. `tf.image.extract_patches` copies value by value.
    pixels = np.lib.stride_tricks.sliding_window_view(grid, tuple(kernel.shape[:2]))[
        :: strides[0], :: strides[1]
    ].ravel()

    @tf.custom_gradient
    def convolved(maps: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            shape, filters = tf.shape(maps), kernel.shape[-1]
            by_place, matrix = tf.reshape(upstream, [-1, filters]), tf.reshape(kernel, [-1, filters])
            patches = tf.gather(tf.reshape(maps, [-1, height * width, channels]), pixels, axis=1)
            of_kernel = tf.matmul(tf.reshape(patches, [-1, matrix.shape[0]]), by_place, transpose_a=True)
            if maps.dtype == tf.float32:
                of_patches = tf.reshape(tf.matmul(by_place, matrix, transpose_b=True), [-1, len(pixels), channels])
                places = height * width * tf.range(shape[0])[:, None] + pixels
                of_maps = tf.math.unsorted_segment_sum(of_patches, places, shape[0] * height * width)
            else:
                of_maps = tf.compat.v1.nn.conv2d_backprop_input(shape, kernel, upstream, [1, *strides, 1], "VALID")
            return tf.reshape(of_maps, [-1, height, width, channels]), tf.reshape(of_kernel, kernel.shape)

        return tf.nn.conv2d(maps, kernel, strides, "VALID"), gradients

    return convolved(maps, kernel)
