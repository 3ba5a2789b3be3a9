"""Max pooling that is twice differentiable in half precision."""

import keras
import tensorflow as tf

from dgtf.networks import hardware


@keras.saving.register_keras_serializable("dgtf")
class MaxPool(keras.layers.MaxPooling2D):
    """XLA has a second derivative for it only in float32. A CPU's own kernels are spared the casts."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if hardware.uses_cpu_kernels():
            return super().call(inputs)
        return tf.cast(super().call(tf.cast(inputs, self.variable_dtype)), inputs.dtype)
