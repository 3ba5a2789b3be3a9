"""Keras's layers for a transformer's block, with their weights, as plain matrix products over all tokens at once.

On a CPU those are faster than the batched products that Keras writes, and oneDNN can fuse what follows them.
"""

from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable("dgtf")
class SelfAttention(keras.layers.MultiHeadAttention):
    """Without masks or dropout. The keys come from `value`: `key` is there only because Keras's `build` names it."""

    def call(self, query: tf.Tensor, value: tf.Tensor, key: None = None) -> tf.Tensor:
        def by_head(tokens: tf.Tensor, dense: Any) -> tf.Tensor:
            projected = tf.reshape(_projected(tokens, dense), [-1, _length(tokens), self.num_heads, self.key_dim])
            return tf.transpose(projected, [0, 2, 1, 3])

        scores = tf.matmul(by_head(query, self.query_dense), by_head(value, self.key_dense), transpose_b=True)
        attended = tf.nn.softmax(scores * self.key_dim**-0.5) @ by_head(value, self.value_dense)
        joined = tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [-1, self.num_heads * self.key_dim])
        return tf.reshape(_projected(joined, self.output_dense), [-1, _length(query), query.shape[-1]])


@keras.saving.register_keras_serializable("dgtf")
class TokenDense(keras.layers.Dense):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        rows = _projected(inputs, self)
        if self.activation is keras.activations.gelu:  # In a form that oneDNN fuses, and that TFLite knows.
            rows = (rows * 0.5) * (tf.math.erf(rows * 0.5**0.5) + 1)
        else:
            rows = self.activation(rows)
        return tf.reshape(rows, [-1, _length(inputs), self.units])


def _projected(tokens: tf.Tensor, dense: Any) -> tf.Tensor:
    """A row for each token."""
    width = tokens.shape[-1]
    rows = tf.reshape(tokens, [-1, width]) @ tf.reshape(dense.kernel, [width, -1])
    return tf.nn.bias_add(rows, tf.reshape(dense.bias, [-1]))


def _length(tokens: tf.Tensor) -> Any:
    return keras.ops.shape(tokens)[1]
