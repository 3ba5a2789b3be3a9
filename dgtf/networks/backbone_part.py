"""A stretch of a KerasHub backbone, as a layer that can be saved."""

import json
from functools import partial
from typing import Any, Self

import keras
import tensorflow as tf

from dgtf.keras_internals import all_layers, layer_calls


@keras.saving.register_keras_serializable("dgtf")
class BackbonePart(keras.layers.Layer):
    """The backbone's calls from `start` up to `stop`, sharing its weights.

    It is saved as the whole backbone's configuration, since the layers inside cannot all be rebuilt from their own.
    """

    def __init__(self, backbone: keras.Model, start: int, stop: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        tensors = [backbone.inputs[0], *(call.outputs[0] for call in layer_calls(backbone)[:-1]), backbone.outputs[0]]
        self.start, self.stop, self.part = start, stop, keras.Model(tensors[start], tensors[stop])
        for layer in all_layers(self.part):
            if isinstance(layer, keras.layers.Conv2D) and layer.groups > 1 and layer.kernel.shape[2] == 1:
                layer.convolution_op = partial(_depthwise, layer)
        self._backbone = json.dumps(keras.saving.serialize_keras_object(backbone))  # Keras would track a dict.
        self.part.trainable, self.built = self.trainable, True

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.part(features, training=training)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "backbone": json.loads(self._backbone), "start": self.start, "stop": self.stop}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"backbone": keras.saving.deserialize_keras_object(config["backbone"])})


def _depthwise(layer: keras.layers.Conv2D, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Keras gives every grouped convolution to XLA, which is slow on a CPU, and which a plain TF Serving lacks."""
    kernel = tf.reshape(kernel, [*kernel.shape[:2], layer.groups, -1])
    return keras.ops.depthwise_conv(inputs, kernel, layer.strides, layer.padding, dilation_rate=layer.dilation_rate)
