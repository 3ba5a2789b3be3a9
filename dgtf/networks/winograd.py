"""Winograd's minimal filtering (Lavin and Gray, 2016): a 3x3 convolution in a quarter of the multiplications.

cuDNN has it built in; oneDNN on a CPU does not. It is written in matrix products, so every derivative comes free.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dgtf.networks import hardware

# For each side of an output tile, the points at which its polynomials are evaluated.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}
# Beyond these, transforming the tiles costs more than the products save.
_FEWEST_CHANNELS, _LONGEST_SIDE = 48, 28


@keras.saving.register_keras_serializable("dgtf")
class WinogradConv2D(keras.layers.Conv2D):
    """A `Conv2D` that trains by `convolve` where that is faster. Out of training, as in exports, it is Keras's own."""

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not (training and self.compute_dtype == "float32" and _is_the_faster_way()):
            return super().call(inputs)
        outputs = convolve(inputs, self.kernel) if self._suits(inputs) else self.convolution_op(inputs, self.kernel)
        # Not `bias_add`: oneDNN would fuse its gradient into the kernel's, which then takes twice as long.
        return self.activation(outputs + self.bias if self.use_bias else outputs)

    def _suits(self, inputs: tf.Tensor) -> bool:
        _, height, width, channels = inputs.shape
        form = (self.kernel_size, self.strides, self.dilation_rate, self.groups, self.padding)
        is_plain = form == ((3, 3), (1, 1), (1, 1), 1, "same") and None not in (height, width)
        return is_plain and max(height, width) <= _LONGEST_SIDE and min(channels, self.filters) >= _FEWEST_CHANNELS


def _is_the_faster_way() -> bool:
    """It is with AVX2. With AVX-512 it has not been measured, and XLA chooses its own way."""
    flags = hardware.cpu_flags()
    is_compiled = tf.__internal__.get_enclosing_xla_context() is not None
    return "avx2" in flags and "avx512f" not in flags and not hardware.has_gpu() and not is_compiled


def convolve(maps: tf.Tensor, kernel: Any) -> tf.Tensor:
    """`tf.nn.conv2d(maps, kernel, 1, "SAME")` for a 3x3 kernel."""
    _, height, width, channels = maps.shape
    filters = kernel.shape[-1]
    side = 4 if max(height, width) > 4 or channels < 256 else 2  # Few tiles do not repay a large kernel's transform.
    points = side + 2
    (down, up), (across, back) = _transforms(height, side), _transforms(width, side)
    rows, columns = len(down) // points, len(across) // points

    tiles = tf.matmul(down, tf.reshape(maps, [-1, height, width * channels]))
    tiles = tf.matmul(across, tf.reshape(tiles, [-1, width, channels]))
    tiles = tf.transpose(tf.reshape(tiles, [-1, points, rows, points, columns * channels]), [1, 3, 0, 2, 4])
    evaluate = _evaluation(side, 3)
    weights = tf.matmul(np.kron(evaluate, evaluate).astype(np.float32), tf.reshape(kernel, [9, -1]))

    products = tf.reshape(tiles, [points**2, -1, channels]) @ tf.reshape(weights, [points**2, channels, filters])

    products = tf.transpose(tf.reshape(products, [points, points, -1, rows, columns * filters]), [2, 0, 3, 1, 4])
    outputs = tf.matmul(back, tf.reshape(products, [-1, points * columns, filters]))
    outputs = tf.matmul(up, tf.reshape(outputs, [-1, points * rows, width * filters]))
    return tf.reshape(outputs, [-1, height, width, filters])


def _evaluation(side: int, coefficients: int) -> np.ndarray:
    """The matrix that evaluates a polynomial at the points, and at infinity."""
    return np.vstack([np.vander(_POINTS[side], coefficients, increasing=True), np.eye(coefficients)[-1]])


def _transforms(length: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis: the matrix that pads, cuts tiles and transforms them, and the one that joins their products."""
    count, points = -(-length // side), side + 2
    windows = np.array([np.eye(points, length, tile * side - 1) for tile in range(count)])
    places = np.array([np.eye(length, side, -tile * side) for tile in range(count)])
    inward = np.einsum("wp,twl->ptl", np.linalg.inv(_evaluation(side, points)), windows)
    outward = np.einsum("tls,ps->lpt", places, _evaluation(side, side))
    return inward.reshape(-1, length).astype(np.float32), outward.reshape(length, -1).astype(np.float32)
