"""Changes of each pixel's colour, drawn for each image. Images are RGB in 0..255."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dgtf.augment.base import Augmentation
from dgtf.augment.noise import batch_size

_LUMA = (0.299, 0.587, 0.114)
# The optical densities of haematoxylin, eosin and DAB, one in each row (Ruifrok and Johnston, 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])


class _Jitter(Augmentation):
    def __init__(self, strength: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.strength = strength

    def draws(self, images: tf.Tensor, channels: int = 1) -> tf.Tensor:
        """From U(-`strength`, `strength`), shaped to broadcast over each image."""
        return self.strength * tf.cast(2 * self.noise.uniform([batch_size(images), 1, 1, channels]) - 1, images.dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "strength": self.strength}


@keras.saving.register_keras_serializable("dgtf")
class ColourJitter(_Jitter):
    """Scales brightness, contrast and saturation by 1 ± `strength`, and turns hue by up to that share of a circle.

    Keras's `RandomColorJitter` passes no gradient, which AugLearn needs.
    """

    def vary(self, images: tf.Tensor) -> tf.Tensor:
        brightness, contrast, saturation, hue = tf.split(self.draws(images, 4), 4, axis=-1)
        # All four are affine, so it is enough to change pure red, green and blue, and then pass over the image once.
        colours = (1 + brightness) * tf.eye(3, dtype=images.dtype)
        grey = tf.reduce_sum(colours * _LUMA, axis=-1, keepdims=True)
        colours = (1 + contrast) * (grey + (1 + saturation) * (colours - grey))
        # Rodrigues's rotation about the grey axis.
        axis, angle = tf.reduce_mean(colours, axis=-1, keepdims=True), 2 * np.pi * hue
        across = (tf.roll(colours, 1, axis=-1) - tf.roll(colours, -1, axis=-1)) / 3**0.5
        colours = axis + tf.cos(angle) * (colours - axis) + tf.sin(angle) * across
        offset = contrast * (tf.reduce_mean(images, axis=[1, 2], keepdims=True) @ grey)
        return tf.clip_by_value(tf.einsum("bhwp,bpc->bhwc", images, colours[:, 0]) - offset, 0, 255)


@keras.saving.register_keras_serializable("dgtf")
class StainJitter(_Jitter):
    """Scales the amount of each of the three HED stains by 1 ± `strength`, and adds ± that (Tellez et al., 2018)."""

    def vary(self, images: tf.Tensor) -> tf.Tensor:
        stains, unmixing = (tf.constant(each, images.dtype) for each in (_STAINS, np.linalg.inv(_STAINS)))
        amounts = tf.tensordot(-tf.math.log((tf.maximum(images, 0) + 1) / 256), unmixing, 1)
        amounts = amounts * (1 + self.draws(images, 3)) + self.draws(images, 3)
        return tf.clip_by_value(256 * tf.exp(-tf.tensordot(amounts, stains, 1)) - 1, 0, 255)
