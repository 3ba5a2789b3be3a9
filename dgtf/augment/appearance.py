"""Changes of colour and texture that leave shapes where they are. Images are RGB in 0..255."""

from typing import Any

import keras
import tensorflow as tf

from dgtf.augment.base import Augmentation
from dgtf.augment.noise import batch_size


@keras.saving.register_keras_serializable("dgtf")
class AmplitudeMix(Augmentation):
    """Blends each image's Fourier amplitude with another's, and keeps its phase (Xu et al., 2021).

    The other image's share is drawn from U(0, `strength`).
    """

    def __init__(self, strength: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.strength = strength

    def vary(self, images: tf.Tensor) -> tf.Tensor:
        share = self.strength * self.noise.uniform([batch_size(images), 1, 1, 1])
        return amplitude_mixed(images, self.noise.partners(images), share)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "strength": self.strength}


def amplitude_mixed(images: tf.Tensor, partners: tf.Tensor, share: tf.Tensor) -> tf.Tensor:
    """Each image, with its `share` of the amplitude of the one whose position is in `partners`."""
    # AugLearn differentiates through this, and a phase has no derivative at zero amplitude.
    spectrum = tf.signal.rfft2d(tf.transpose(tf.cast(tf.stop_gradient(images), tf.float32), [0, 3, 1, 2]))
    real, imaginary = tf.math.real(spectrum), tf.math.imag(spectrum)
    amplitude = tf.sqrt(real**2 + imaginary**2)
    # The offset leaves alone the frequencies whose phase is only rounding error.
    gain = share * (tf.gather(amplitude, partners) - amplitude) / (amplitude + 0.01)
    change = tf.signal.irfft2d(tf.complex(gain * real, gain * imaginary), images.shape[1:3])
    return tf.clip_by_value(images + tf.cast(tf.transpose(change, [0, 2, 3, 1]), images.dtype), 0, 255)


@keras.saving.register_keras_serializable("dgtf")
class NegateChannels(Augmentation):
    """Turns each colour channel into its negative, half of the time."""

    def vary(self, images: tf.Tensor) -> tf.Tensor:
        return tf.where(self.chance(images, 0.5, channels=3), 255 - images, images)


@keras.saving.register_keras_serializable("dgtf")
class RandomConvolution(Augmentation):
    """Blends each image with its copy through a random 3x3 filter (after RandConv, Xu et al., 2021).

    The copy's share is drawn from U(0, `strength`).
    """

    def __init__(self, strength: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.strength = strength

    def vary(self, images: tf.Tensor) -> tf.Tensor:
        count, (height, width) = batch_size(images), images.shape[1:3]
        share = self.strength * self.noise.uniform([count, 1, 1, 1])
        # A product with patches, because a convolution cannot give each image a filter of its own.
        padded = tf.pad(images / 127.5 - 1, [[0, 0], [1, 1], [1, 1], [0, 0]], "SYMMETRIC")
        patches = tf.concat([padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3)], axis=-1)
        filters = tf.cast(self.noise.normal([count, 27, 3]), images.dtype) / 27**0.5
        filtered = 127.5 * (1 + tf.einsum("bhwp,bpc->bhwc", patches, filters))
        return tf.clip_by_value(images + tf.cast(share, images.dtype) * (filtered - images), 0, 255)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "strength": self.strength}
