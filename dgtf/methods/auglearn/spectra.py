"""Images and kernels as cosine spectra."""

from functools import reduce
from typing import Any

import keras
import numpy as np
import tensorflow as tf


class SpectralConv(keras.Layer):
    """A convolution that stores each filter as its orthonormal DCT, over rows, columns and input channels.

    Neighbouring pixels and colours are alike, and so are the gradients of a filter's taps. Adam would move them all
    together, until the filter is a grey blur, even if the gradients were pure noise. Here each frequency moves alone.

    With `upsamples`, it is a transposed convolution that doubles each side.
    """

    def __init__(self, inputs: int, filters: int, side: int = 3, *, upsamples: bool = False) -> None:
        super().__init__(dtype=keras.config.floatx())
        self.upsamples = upsamples
        self.spectrum = self.add_weight(name="spectrum", shape=(side, side, inputs, filters))
        self.bias = self.add_weight(name="bias", shape=(filters,), initializer="zeros")
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self.convolve(x, self.spectrum) + self.bias

    def convolve(self, x: tf.Tensor, spectrum: tf.Tensor) -> tf.Tensor:
        *axes, filters = shape = spectrum.shape
        basis = tf.constant(reduce(np.kron, map(_basis, axes)).T, x.dtype)
        kernel = tf.reshape(basis @ tf.reshape(spectrum, [-1, filters]), shape)
        if self.upsamples:
            return keras.ops.conv_transpose(x, tf.linalg.matrix_transpose(kernel), 2, "same")
        return tf.nn.conv2d(x, kernel, 1, "SAME")


def whitening_gains(height: int, width: int) -> np.ndarray:
    """A natural image's coefficients grow with its side, and fall as one over their frequency."""
    rows, columns = np.ogrid[:height, :width]
    return (4 * (1 + np.hypot(rows, columns)) / np.sqrt(height * width))[..., None]


def dct(images: tf.Tensor) -> tf.Tensor:
    """The orthonormal two-dimensional DCT-II of each channel."""
    return _transform(images, _basis(images.shape[1]), _basis(images.shape[2]))


def inverse_dct(spectra: tf.Tensor) -> tf.Tensor:
    return _transform(spectra, _basis(spectra.shape[1]).T, _basis(spectra.shape[2]).T)


def _basis(size: int) -> np.ndarray:
    frequency, position = np.ogrid[:size, :size]
    scale = np.sqrt(np.where(frequency == 0, 1, 2) / size)
    return scale * np.cos(np.pi * frequency * (position + 0.5) / size)


def _transform(x: tf.Tensor, rows: Any, columns: Any) -> tf.Tensor:
    # Matrix products, unlike `tf.signal.dct`, work in every precision.
    x = tf.einsum("uh,bhwc->buwc", tf.constant(rows, x.dtype), x)
    return tf.einsum("vw,buwc->buvc", tf.constant(columns, x.dtype), x)
