"""A transformer's elementwise work, compiled for training on a CPU. Uncompiled, each is a dozen passes over memory.

The step as a whole stays uncompiled there, since oneDNN's matrix products are faster than XLA's.
"""

from collections.abc import Callable

import tensorflow as tf


def _compiled(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """It computes in at least float32, and keeps only its inputs for the gradient."""

    def widened(*inputs: tf.Tensor) -> tf.Tensor:
        wide = (tf.cast(each, tf.float32) if each.dtype.size < 4 else each for each in inputs)
        return tf.cast(function(*wide), inputs[0].dtype)

    def gradients(upstream: tf.Tensor, *inputs: tf.Tensor) -> tuple[tf.Tensor, ...]:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = widened(*inputs)
        return tape.gradient(outputs, inputs, upstream)

    forward, backward = (
        tf.function(each, jit_compile=True, autograph=False, reduce_retracing=True) for each in (widened, gradients)
    )

    @tf.custom_gradient
    def compiled(*inputs: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        return tf.ensure_shape(forward(*inputs), inputs[0].shape), lambda upstream: backward(upstream, *inputs)

    return compiled


def plain_gelu(x: tf.Tensor) -> tf.Tensor:
    """In the form that TFLite knows."""
    return (x * 0.5) * (tf.math.erf(x * 0.5**0.5) + 1)


gelu = _compiled(plain_gelu)


@_compiled
def layer_norm(x: tf.Tensor, gain: tf.Tensor, shift: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(centred * centred, -1, keepdims=True) + epsilon) * gain + shift
