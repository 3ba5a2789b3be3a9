"""The exact GELU, in the form that suits each use."""

import math
from collections.abc import Callable

import tensorflow as tf

from dgtf.networks import hardware


def gelu(x: tf.Tensor, *, training: bool) -> tf.Tensor:
    if training and hardware.uses_cpu_kernels():
        return tf.ensure_shape(_in_one_pass(x), x.shape)
    # oneDNN fuses TensorFlow's form into the product before it, but TFLite knows only the plain one.
    return tf.nn.gelu(x) if x.dtype == tf.bfloat16 else _plain(x)


def _plain(x: tf.Tensor) -> tf.Tensor:
    return (x * 0.5) * (tf.math.erf(x * 0.5**0.5) + 1)


@tf.custom_gradient
def _in_one_pass(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """Uncompiled, it and its gradient are a dozen passes over a transformer's widest tensor."""
    return _forward(x), lambda upstream: _backward(x, upstream)


@tf.function(jit_compile=True, autograph=False, reduce_retracing=True)
def _forward(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(_plain(_widened(x)), x.dtype)


@tf.function(jit_compile=True, autograph=False, reduce_retracing=True)
def _backward(x: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    wide = _widened(x)
    slope = (tf.math.erf(wide * 0.5**0.5) + 1) / 2 + wide * tf.exp(-wide * wide / 2) / math.sqrt(2 * math.pi)
    return tf.cast(_widened(upstream) * slope, x.dtype)


def _widened(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(x, tf.float32) if x.dtype.size < 4 else x
