"""Changing a classifier's last layer: the change as arrays, and putting it into the model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import keras
import numpy as np

from dgtf.errors import InputError
from dgtf.evaluation.outputs import Outputs, widened
from dgtf.keras_internals import layer_calls
from dgtf.networks.classifier import Classifier


@dataclass(frozen=True)
class Correction:
    """The new logits are `logits @ mix + embedding @ kernel + bias`. There may be more of them than before."""

    mix: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray

    @classmethod
    def of_bias(cls, bias: np.ndarray, width: int) -> Self:
        return cls(np.eye(len(bias)), np.zeros((width, len(bias))), bias)

    def __call__(self, outputs: Outputs) -> Outputs:
        logits = outputs.logits @ self.mix + outputs.embedding @ self.kernel + self.bias
        return replace(outputs, logits=logits.astype(np.float32))

    def applied_to(self, classifier: Classifier, classes: list[str]) -> Classifier:
        """A classifier that shares every other layer."""
        old = last_layer(classifier)
        new = keras.layers.Dense(len(classes), name=old.name, dtype=old.dtype_policy)
        *body, head = classifier.stages
        head = keras.models.clone_model(
            head, clone_function=lambda layer: new if layer is old else layer, recursive=True
        )
        kernel, bias = old.kernel.numpy(), old.bias.numpy() if old.use_bias else np.zeros(old.units)
        new.set_weights([kernel @ self.mix + widened(self.kernel, len(kernel)), bias @ self.mix + self.bias])
        changed = Classifier(
            [*body, head],
            image_size=classifier.image_size,
            class_names=classes,
            resize=classifier.resize,
            temperature=classifier.temperature,
        )
        changed.scale = classifier.scale
        return changed


def last_layer(classifier: Classifier) -> keras.layers.Dense:
    layer: Any = classifier.stages[-1]
    while calls := [call for call in layer_calls(layer) if not _changes_nothing(call.operation)]:
        layer = calls[-1].operation
    if not (type(layer) is keras.layers.Dense and layer.activation is keras.activations.linear):
        raise InputError("Adapting refits the last layer, so the classifier must end in a plain Dense layer.")
    return layer


def _changes_nothing(layer: keras.Layer) -> bool:
    """Such as the layer with which a mixed-precision model goes back to float32."""
    is_linear = isinstance(layer, keras.layers.Activation) and layer.activation is keras.activations.linear
    return is_linear or isinstance(layer, keras.layers.Identity | keras.layers.Dropout)
