"""Random numbers that compile under XLA, and are the same with and without it."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf
from scipy.special import betaincinv

Shape: TypeAlias = Sequence[int | tf.Tensor] | tf.Tensor

_PHILOX = 1
_BETA_QUANTILES = 4096


def integers(shape: Shape, *, key: Any, position: Any) -> tf.Tensor:
    """Integers below 2**30 that depend on `key` and `position` alone."""
    # XLA scrambles TensorFlow's usual seeds, and makes floats of bits, in its own way. Raw bits agree.
    bits = tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=tf.convert_to_tensor(shape, tf.int32),
        key=[tf.cast(key, tf.uint64)],
        counter=tf.cast(tf.cast(position, tf.int64) * tf.constant([0, 1], tf.int64), tf.uint64),
        alg=_PHILOX,
        dtype=tf.uint32,
    )
    return tf.cast(tf.cast(bits, tf.int64) // 4, tf.int32)


@keras.saving.register_keras_serializable("dgtf")
class Noise(keras.random.SeedGenerator):
    """A Keras seed generator that also draws. A method reseeds those of all its layers at each step."""

    def uniform(self, shape: Shape = ()) -> tf.Tensor:
        seed = self.next()
        return tf.cast(integers(shape, key=seed[0], position=seed[1]) // 2**7, tf.float32) / 2**23

    def below(self, limit: int | tf.Tensor, shape: Shape = ()) -> tf.Tensor:
        """Integers from 0 to `limit - 1`."""
        return tf.cast(self.uniform(shape) * tf.cast(limit, tf.float32), tf.int32)

    def normal(self, shape: Shape) -> tf.Tensor:
        return tf.math.ndtri(tf.maximum(self.uniform(shape), 2**-24))

    def beta(self, alpha: float, shape: Shape = ()) -> tf.Tensor:
        """Beta(alpha, alpha), from a table of quantiles: XLA cannot sample it."""
        quantiles = betaincinv(alpha, alpha, (np.arange(_BETA_QUANTILES) + 0.5) / _BETA_QUANTILES)
        return tf.gather(tf.constant(quantiles, tf.float32), self.below(_BETA_QUANTILES, shape))

    def partners(self, batch: tf.Tensor) -> tf.Tensor:
        """A random permutation of the batch's positions."""
        return tf.argsort(self.uniform([batch_size(batch)]))

    def some(self, batch: tf.Tensor, share: float) -> tf.Tensor:
        """A random `share` of the batch's positions, and at least one."""
        # Rounded up in integers, since the batch's size may be a tensor.
        return self.partners(batch)[: -(-batch_size(batch) * math.ceil(share * 1000) // 1000)]


def batch_size(batch: tf.Tensor) -> int | tf.Tensor:
    """A Python integer where the graph knows it, which keeps later shapes static."""
    return keras.ops.shape(batch)[0]
