"""AugLearn's augmenter: a UNet of 6,651 parameters, on pixels or on their spectrum."""

import keras
import tensorflow as tf

from dgtf.augment.noise import Noise, batch_size
from dgtf.methods.auglearn.spectra import SpectralConv, dct, inverse_dct, whitening_gains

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
        self.down, self.bottom, self.top = _Block(3, 8), _Block(8, 16), _Block(8, 8)
        self.up, self.to_rgb = SpectralConv(16, 8, upsamples=True), SpectralConv(8, 3, side=1)
        self.built = True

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


class _Block(keras.Layer):
    def __init__(self, inputs: int, filters: int) -> None:
        super().__init__(dtype=keras.config.floatx())
        self.first, self.second = SpectralConv(inputs, filters), SpectralConv(filters, filters)
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(self.second(tf.nn.relu(self.first(x))))


def _at_fixed_contrast(images: tf.Tensor) -> tf.Tensor:
    """Each channel standardised, and squashed into -1..1."""
    planes = tf.transpose(images, [0, 3, 1, 2])  # Means over the last axes are much faster.
    centred = planes - tf.reduce_mean(planes, [2, 3], keepdims=True)
    gain = _CONTRAST * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), [2, 3], keepdims=True) + 1e-4)
    return tf.transpose(tf.tanh(gain * centred), [0, 2, 3, 1])
