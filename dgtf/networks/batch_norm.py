"""Batch norm in one kernel: Keras's own is a dozen passes over memory."""

from functools import partial
from typing import Any

import keras
import tensorflow as tf

from dgtf.networks import folding, hardware


@keras.saving.register_keras_serializable("dgtf")
class FusedBatchNorm(keras.layers.BatchNormalization):
    """For channels-last maps. As in PyTorch, the moving variance is the unbiased one."""

    def call(self, inputs: tf.Tensor, training: bool | None = None, mask: Any = None) -> tf.Tensor:
        if not training and (folds := folding.current(self)) and (scaled := folds.offered(inputs)):
            folds.watch(self)
            shift = folds.once(lambda: self.beta - self.moving_mean * self.gain())
            return tf.nn.bias_add(scaled(self.gain), shift)
        learns = training and self.trainable
        # With moving statistics, the kernel only spares a CPU its casts. Exports keep Keras's plain operations.
        is_faster = learns or (self.compute_dtype != "float32" and hardware.uses_cpu_kernels())
        if self.dtype != "float32" or not is_faster:
            return super().call(inputs, training=training, mask=mask)
        arguments = tf.cast(inputs, self.compute_dtype), self.gamma.value, self.beta.value
        fused = partial(tf.compat.v1.nn.fused_batch_norm, *arguments, epsilon=self.epsilon)
        if not learns:
            return fused(self.moving_mean.value, self.moving_variance.value, is_training=False)[0]
        outputs, mean, variance = fused()
        for moving, current in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(self.momentum * moving + (1 - self.momentum) * current)
        return outputs

    def gain(self) -> tf.Tensor:
        """What inference multiplies each channel by."""
        return self.gamma * tf.math.rsqrt(self.moving_variance + self.epsilon)
