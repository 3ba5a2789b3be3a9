"""AugLearn's augmenter: a UNet of 6,651 parameters, on pixels or on their spectrum."""

from typing import Any

import keras
import tensorflow as tf

from dgtf.augment.noise import Noise, batch_size
from dgtf.augment.palette import painted
from dgtf.methods.auglearn.spectra import SpectralConv, dct, inverse_dct, whitening_gains


class Augmenter(keras.Model):
    """RGB in 0..255 in, the same scale out, at any size.

    Without noise, one set of weights is one style. So each image meets its own filters, drawn around the learned ones.

    A truncated hypergradient rewards whatever makes the classifier's gradient large, and a free UNet obliges with
    checkerboards of ever greater contrast. So its upsampling is smoothed, and each copy takes the palette of the image
    before it in the batch.

    It keeps full precision under any policy: it is tiny, and its gradient is a second derivative.
    """

    def __init__(self, *, frequency: bool = False, spread: float = 1.0) -> None:
        super().__init__(name="augmenter", dtype=keras.config.floatx())
        self.frequency = frequency
        self.down, self.bottom, self.top = _Block(3, 8, spread), _Block(8, 16, spread), _Block(8, 8, spread)
        self.up, self.to_rgb = NoisyConv(16, 8, spread, upsamples=True), NoisyConv(8, 3, spread, side=1)
        self.built = True

    def unet(self, x: tf.Tensor) -> tf.Tensor:
        skip = self.down(x)
        deep = self.up(self.bottom(tf.nn.max_pool2d(skip, 2, 2, "SAME")))
        deep = tf.nn.avg_pool2d(deep, 2, 1, "SAME")  # Cancels the transposed convolution's checkerboard.
        return self.to_rgb(self.top(skip + deep[:, : x.shape[1], : x.shape[2]]))

    def _unet_on_spectrum(self, x: tf.Tensor) -> tf.Tensor:
        gains = whitening_gains(x.shape[1], x.shape[2])
        return inverse_dct(self.unet(dct(x) * gains) / gains)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        x = tf.cast(images, self.dtype) / 127.5 - 1
        neighbours = tf.roll(x, 1, axis=0)
        if not self.frequency:
            return (painted(self.unet(x), neighbours) + 1) * 127.5
        # A UNet that has not yet learned turns a spectrum into no image at all.
        return ((x + painted(self._unet_on_spectrum(x), neighbours)) / 2 + 1) * 127.5


class NoisyConv(SpectralConv):
    """Adds normal noise to each weight, `spread` times as wide as Glorot's initial values.

    The batch shares one draw, and random signs on each image's channels make it that image's own (Wen et al., 2018).
    """

    def __init__(self, inputs: int, filters: int, spread: float, side: int = 3, **kwargs: Any) -> None:
        super().__init__(inputs, filters, side, **kwargs)
        self.deviation, self.noise = spread * (2 / (side**2 * (inputs + filters))) ** 0.5, Noise()

    def call(self, x: tf.Tensor) -> tf.Tensor:
        offsets = self.deviation * tf.cast(self.noise.normal(self.spectrum.shape), x.dtype)
        return super().call(x) + self._with_random_signs(self.convolve(self._with_random_signs(x), offsets))

    def _with_random_signs(self, x: tf.Tensor) -> tf.Tensor:
        return x * tf.cast(2 * self.noise.below(2, [batch_size(x), 1, 1, x.shape[3]]) - 1, x.dtype)


class _Block(keras.Layer):
    def __init__(self, inputs: int, filters: int, spread: float) -> None:
        super().__init__(dtype=keras.config.floatx())
        self.first, self.second = NoisyConv(inputs, filters, spread), NoisyConv(filters, filters, spread)
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(self.second(tf.nn.relu(self.first(x))))
