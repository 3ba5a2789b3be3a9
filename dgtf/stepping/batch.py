"""The one form of a training batch."""

from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from dgtf.errors import InputError


class Batch(NamedTuple):
    """A training batch as a method sees it: RGB in 0..255, and each image's label, source domain and weight."""

    images: tf.Tensor
    labels: tf.Tensor
    domains: tf.Tensor
    weights: tf.Tensor | None = None

    @classmethod
    def unpack(cls, data: Any) -> Self:
        """From Keras's form: `({"images": ..., "domains": ...}, labels)`, and perhaps sample weights."""
        inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        if labels is None or not isinstance(inputs, dict) or not {"images", "domains"} <= inputs.keys():
            raise InputError(
                'A training batch must be ({"images": ..., "domains": ...}, labels). '
                "In a bare triple, Keras would take the third part for sample weights."
            )
        images = tf.cast(inputs["images"], keras.config.floatx())
        return cls(images, labels, tf.reshape(tf.cast(inputs["domains"], tf.int32), [-1]), weights)

    def pack(self) -> tuple:
        inputs = {"images": self.images, "domains": self.domains}
        return keras.utils.pack_x_y_sample_weight(inputs, self.labels, self.weights)

    def take(self, positions: tf.Tensor) -> Self:
        return type(self)(*(None if part is None else tf.gather(part, positions) for part in self))

    def joined(self, other: Self) -> Self:
        pairs = zip(self, other, strict=True)
        return type(self)(*(None if own is None else tf.concat([own, more], axis=0) for own, more in pairs))

    def weighted(self, factors: tf.Tensor) -> Self:
        """With each sample's weight multiplied by its factor."""
        if self.weights is not None:
            factors *= tf.cast(tf.reshape(self.weights, [-1]), factors.dtype)
        return self._replace(weights=factors)

    def only(self, chosen: tf.Tensor) -> Self:
        """Weighted so that a mean loss is the mean over the `chosen` samples. Shapes stay as they are."""
        mask = tf.cast(chosen, self.images.dtype)
        return self.weighted(tf.math.divide_no_nan(mask, tf.reduce_mean(mask)))

    def with_images(self, images: tf.Tensor) -> Self:
        return self._replace(images=images)
