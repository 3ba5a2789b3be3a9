"""Winograd's minimal filtering (Lavin and Gray, 2016): a 3x3 convolution in a quarter of the multiplications.

cuDNN has it built in; oneDNN on a CPU does not. It is written in matrix products, so every derivative comes free.
"""

import keras
import numpy as np
import tensorflow as tf

from dgtf.networks import folding, hardware, patches

# For each side of an output tile, the points at which its polynomials are evaluated.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}
# The fewest channels and the longest side. Beyond them, transforming the tiles costs more than the products save.
_LIMITS = {"float32": (48, 28), "bfloat16": (256, 14)}


@keras.saving.register_keras_serializable("dgtf")
class WinogradConv2D(keras.layers.Conv2D):
    """A `Conv2D` that trains and evaluates by `convolve` where that is faster. In exports it is Keras's own."""

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not training and (folds := folding.current(self)):
            return self._prepared(inputs, folds)
        if not (training and self.compute_dtype in _LIMITS and _is_the_faster_way()):
            return super().call(inputs)
        if self._suits(inputs):
            outputs = convolve(inputs, tf.convert_to_tensor(self.kernel))
        elif self._suits_patches(inputs):
            outputs = patches.convolve(inputs, tf.convert_to_tensor(self.kernel), self.strides)
        elif self.compute_dtype == "float32":
            outputs = self.convolution_op(inputs, self.kernel)
        else:
            return super().call(inputs)
        # Not `bias_add`: in float32, oneDNN would fuse its gradient into the kernel's, which then takes twice as long.
        return self.activation(outputs + self.bias if self.use_bias else outputs)

    def _prepared(self, inputs: tf.Tensor, folds: folding.Folds) -> tf.Tensor:
        is_winograd = _is_the_faster_way() and self._suits(inputs)

        def convolved(kernel: folding.Weights) -> tf.Tensor:
            if not is_winograd:
                return self.convolution_op(inputs, folds.once(kernel))
            side = _side(inputs)
            return _by_tiles(inputs, folds.once(lambda: _transformed(kernel(), side)), side)

        folds.watch(self)
        if self.use_bias:
            return self.activation(tf.nn.bias_add(convolved(lambda: tf.identity(self.kernel)), self.bias))
        outputs = super().call(inputs)
        if self.activation is keras.activations.linear:
            folds.offer(outputs, lambda scale: convolved(lambda: self.kernel * scale()))
        return outputs

    def _suits(self, inputs: tf.Tensor) -> bool:
        # Emulated, a matrix product in bfloat16 rounds its partial sums too, which is too coarse.
        if self.compute_dtype == "bfloat16" and not hardware.has_bfloat16():
            return False
        _, height, width, channels = inputs.shape
        form = (self.kernel_size, self.strides, self.dilation_rate, self.groups, self.padding)
        is_plain = form == ((3, 3), (1, 1), (1, 1), 1, "same") and None not in (height, width)
        fewest_channels, longest_side = _LIMITS[self.compute_dtype]
        return is_plain and max(height, width) <= longest_side and min(channels, self.filters) >= fewest_channels

    def _suits_patches(self, inputs: tf.Tensor) -> bool:
        """As a ResNet's deeper convolutions with a stride do."""
        form = (self.dilation_rate, self.groups, self.padding)
        is_plain = form == ((1, 1), 1, "valid") and None not in inputs.shape[1:]
        is_wide = (
            inputs.shape[-1] >= 128
            if self.compute_dtype == "float32"
            else inputs.shape[-1] >= 64 and hardware.has_bfloat16()
        )
        return is_plain and is_wide and self.strides != (1, 1)


def _is_the_faster_way() -> bool:
    """It is on x86, where it was measured. XLA and cuDNN choose their own way."""
    return "avx2" in hardware.cpu_flags() and hardware.uses_cpu_kernels()


def convolve(maps: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`tf.nn.conv2d(maps, kernel, 1, "SAME")` for a 3x3 kernel."""
    side = _side(maps)
    return _by_tiles(maps, _transformed(kernel, side), side)


def _side(maps: tf.Tensor) -> int:
    """Large tiles round too coarsely for half precision, and a few of them do not repay a large kernel's transform."""
    _, height, width, channels = maps.shape
    return 4 if maps.dtype == tf.float32 and (max(height, width) > 4 or channels < 256) else 2


def _transformed(kernel: tf.Tensor, side: int) -> tf.Tensor:
    """A matrix from channels to filters for each point of a tile."""
    evaluate = _evaluation(side, 3)
    weights = tf.matmul(tf.constant(np.kron(evaluate, evaluate), kernel.dtype), tf.reshape(kernel, [9, -1]))
    return tf.reshape(weights, [(side + 2) ** 2, *kernel.shape[2:]])


def _by_tiles(maps: tf.Tensor, weights: tf.Tensor, side: int) -> tf.Tensor:
    _, height, width, channels = maps.shape
    filters = weights.shape[-1]
    points = side + 2
    down, up, across, back = (
        tf.constant(matrix, maps.dtype) for length in (height, width) for matrix in _transforms(length, side)
    )
    rows, columns = down.shape[0] // points, across.shape[0] // points

    tiles = tf.matmul(down, tf.reshape(maps, [-1, height, width * channels]))
    tiles = tf.matmul(across, tf.reshape(tiles, [-1, width, channels]))
    tiles = tf.transpose(tf.reshape(tiles, [-1, points, rows, points, columns * channels]), [1, 3, 0, 2, 4])

    products = tf.reshape(tiles, [points**2, -1, channels]) @ weights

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
    return inward.reshape(-1, length), outward.reshape(length, -1)
