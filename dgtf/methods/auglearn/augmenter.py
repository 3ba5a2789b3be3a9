"""AugLearn's augmenter: a UNet of 6,651 parameters, on pixels or on their spectrum."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from dgtf.augment.noise import Noise, batch_size

_CONTRAST = 0.7


class Augmenter(keras.Model):
    """RGB in 0..255 in, the same scale out, at any size.

    Without noise, one set of weights is one style. So each image draws its own gain, around 1, for each of the last
    eight features. The weights decide what those features show, and thereby both a copy's look and what varies in it.

    A truncated hypergradient rewards whatever makes the classifier's gradient large, and a free UNet obliges with
    checkerboards of ever greater contrast. Both are taken away, without a parameter.

    It keeps full precision under any policy: it is tiny, and its gradient is a second derivative.
    """

    def __init__(self, *, frequency: bool = False, spread: float = 1.0) -> None:
        super().__init__(name="augmenter", dtype=keras.config.floatx())
        self.frequency, self.spread, self.noise = frequency, spread, Noise()
        self.down, self.bottom, self.top = self._block(3, 8), self._block(8, 16), self._block(8, 8)
        self.up = layers.Conv2DTranspose(8, 3, strides=2, padding="same", dtype=self.dtype)
        self.to_rgb = layers.Conv2D(3, 1, dtype=self.dtype)
        self.up.build((None, None, None, 16))
        self.to_rgb.build((None, None, None, 8))
        self.built = True

    def _block(self, inputs: int, filters: int) -> keras.Sequential:
        pair = [layers.Conv2D(filters, 3, padding="same", activation="relu", dtype=self.dtype) for _ in range(2)]
        return keras.Sequential([keras.Input((None, None, inputs)), *pair])

    def unet(self, x: tf.Tensor) -> tf.Tensor:
        skip = self.down(x)
        deep = self.up(self.bottom(tf.nn.max_pool2d(skip, 2, 2, "SAME")))
        deep = tf.nn.avg_pool2d(deep, 2, 1, "SAME")  # Cancels the transposed convolution's checkerboard.
        hidden = self.top(skip + deep[:, : x.shape[1], : x.shape[2]])
        return self.to_rgb(hidden * (1 + self.spread * tf.cast(self.noise.normal([batch_size(x), 1, 1, 8]), x.dtype)))

    def _unet_on_spectrum(self, x: tf.Tensor) -> tf.Tensor:
        gains = whitening_gains(x.shape[1], x.shape[2])
        return inverse_dct(self.unet(dct(x) * gains) / gains)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        x = tf.cast(images, self.dtype) / 127.5 - 1
        if not self.frequency:
            return (_at_fixed_contrast(self.unet(x)) + 1) * 127.5
        # A UNet that has not yet learned turns a spectrum into no image at all.
        return ((x + _at_fixed_contrast(self._unet_on_spectrum(x))) / 2 + 1) * 127.5


def _at_fixed_contrast(images: tf.Tensor) -> tf.Tensor:
    """Each channel standardised, and squashed into -1..1."""
    planes = tf.transpose(images, [0, 3, 1, 2])  # Means over the last axes are much faster.
    centred = planes - tf.reduce_mean(planes, [2, 3], keepdims=True)
    gain = _CONTRAST * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), [2, 3], keepdims=True) + 1e-4)
    return tf.transpose(tf.tanh(gain * centred), [0, 2, 3, 1])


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
