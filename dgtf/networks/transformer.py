"""Keras's layers for a transformer's block, with their weights, as plain matrix products over all tokens at once.

On a CPU those are faster than the batched products that Keras writes.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from dgtf.networks import hardware, one_pass


@keras.saving.register_keras_serializable("dgtf")
class SelfAttention(keras.layers.MultiHeadAttention):
    """Without masks or dropout. The keys come from `value`: `key` is there only because Keras's `build` names it."""

    def call(self, query: tf.Tensor, value: tf.Tensor, key: None = None) -> tf.Tensor:
        def by_head(tokens: tf.Tensor, dense: Any) -> tf.Tensor:
            projected = tf.reshape(_projected(tokens, dense), [-1, _length(tokens), self.num_heads, self.key_dim])
            return tf.transpose(projected, [0, 2, 1, 3])

        queries = by_head(query, self.query_dense) * self.key_dim**-0.5
        scores = tf.matmul(queries, by_head(value, self.key_dense), transpose_b=True)
        attended = tf.transpose(tf.nn.softmax(scores) @ by_head(value, self.value_dense), [0, 2, 1, 3])
        return _projected(tf.reshape(attended, [-1, _length(query), self.num_heads * self.key_dim]), self.output_dense)


@keras.saving.register_keras_serializable("dgtf")
class TokenDense(keras.layers.Dense):
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if self.activation is not keras.activations.gelu:
            return _projected(inputs, self, self.activation)
        if training and self.trainable and hardware.uses_cpu_kernels():
            return _projected(inputs, self, one_pass.gelu)
        return _projected(inputs, self, tf.nn.gelu if inputs.dtype == tf.bfloat16 else one_pass.plain_gelu)


@keras.saving.register_keras_serializable("dgtf")
class TokenNorm(keras.layers.LayerNormalization):
    """Over the last axis, with a gain and a shift."""

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not (training and hardware.uses_cpu_kernels()):
            return super().call(inputs)
        constants = (
            tf.convert_to_tensor(each, self.dtype) for each in (self.gamma.value, self.beta.value, self.epsilon)
        )
        return one_pass.layer_norm(inputs, *constants)


def _projected(tokens: tf.Tensor, dense: Any, activation: Callable = keras.activations.linear) -> tf.Tensor:
    width, bias = tokens.shape[-1], tf.reshape(dense.bias, [-1])
    rows = tf.reshape(tokens, [-1, width]) @ tf.reshape(dense.kernel, [width, -1])
    shape = [-1, _length(tokens), rows.shape[-1]]
    # oneDNN fuses whatever comes before the reshape into the product. In float32, that can take a quarter longer.
    if rows.dtype == tf.bfloat16:
        return tf.reshape(activation(tf.nn.bias_add(rows, bias)), shape)
    return activation(tf.reshape(rows, shape) + bias)


def _length(tokens: tf.Tensor) -> Any:
    return keras.ops.shape(tokens)[1]
