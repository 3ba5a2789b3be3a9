"""Finds the layers whose second derivative TensorFlow lacks, or silently takes for zero."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dgtf.errors import InputError
from dgtf.keras_internals import layer_calls
from dgtf.networks.classifier import Classifier

Function = Callable[[tf.Tensor], tf.Tensor]

# The tests compare these with finite differences, which spares every run the probe.
_KNOWN_GOOD = {
    "Add",
    "BatchNormalization",
    "Conv2D",
    "Dense",
    "FusedBatchNorm",
    "Rescaling",
    "WinogradConv2D",
    "ZeroPadding2D",
}
_KNOWN_ACTIVATIONS = (None, keras.activations.linear, keras.activations.relu)


def check_twice_differentiable(classifier: Classifier, loss: Any) -> None:
    """Tries the classifier's layers and the loss on random numbers, and refuses the first that fails."""
    shapes = [(*classifier.image_size, 3), *classifier.feature_shapes.values()]
    for stage, shape in zip(classifier.stages, shapes, strict=True):
        for layer, arguments, keywords in _leaf_calls(stage, (keras.KerasTensor((None, *shape)),), {}):
            if not all(_has_second_derivative(*probe) for probe in _probes(layer, arguments, keywords)):
                raise InputError(
                    f"AugLearn needs second derivatives, and TensorFlow has none for the layer '{layer.name}' "
                    f"({type(layer).__name__}). Replace it. For resizing, a nearest-neighbour UpSampling2D works."
                )
    if isinstance(loss, keras.losses.CategoricalCrossentropy):
        count = len(classifier.class_names)
        labels = tf.one_hot([0, 1], count)
        if not _has_second_derivative(lambda logits: loss(labels, logits), _random((2, count), "float32")):
            raise InputError(
                f"AugLearn needs second derivatives, and TensorFlow's for the loss '{loss.name}' is wrong. "
                "Use integer labels and SparseCategoricalCrossentropy."
            )


def _leaf_calls(layer: Any, arguments: tuple, keywords: dict) -> Iterator[tuple[Any, tuple, dict]]:
    calls = layer_calls(layer)
    for call in calls:
        yield from _leaf_calls(call.operation, call.arguments.args, call.arguments.kwargs)
    is_known = type(layer).__name__ in _KNOWN_GOOD and getattr(layer, "activation", None) in _KNOWN_ACTIVATIONS
    if not calls and not is_known:
        yield layer, arguments, keywords


def _probes(layer: Any, arguments: tuple, keywords: dict) -> Iterator[tuple[Function, tf.Tensor]]:
    """The layer as a function of each of its floating-point inputs, and a point to try it at."""
    leaves = keras.tree.flatten((arguments, keywords))
    values = [_random(x.shape, x.dtype) if isinstance(x, keras.KerasTensor) else x for x in leaves]
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, keras.KerasTensor) and "float" in leaf.dtype:

            def function(x: tf.Tensor, position: int = position) -> tf.Tensor:
                filled = [*values[:position], x, *values[position + 1 :]]
                args, kwargs = keras.tree.pack_sequence_as((arguments, keywords), filled)
                with keras.StatelessScope():
                    return keras.tree.flatten(layer(*args, **kwargs))[0]

            yield function, values[position]


def _has_second_derivative(function: Function, point: tf.Tensor) -> bool:
    """Whether the backward pass, itself differentiated, responds to both things that it depends on."""

    def backward(x: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(x)
            output = function(x)
        return tape.gradient(output, x, output_gradients=upstream, unconnected_gradients="zero")

    output = function(point)
    if not output.dtype.is_floating:
        return True
    upstream = tf.cos(7 * _random(output.shape, output.dtype))
    try:
        with tf.GradientTape() as tape:
            tape.watch([point, upstream])
            slope = backward(point, upstream)
        by_point, by_upstream = tape.gradient(slope, [point, upstream], slope, unconnected_gradients="zero")
    except LookupError:
        return False
    # The backward pass is linear in `upstream`, so these two sums are equal.
    wide_slope, wide_upstream, wide_by_upstream = (np.asarray(x, float) for x in (slope, upstream, by_upstream))
    if not np.isclose((wide_by_upstream * wide_upstream).sum(), (wide_slope**2).sum(), rtol=0.1, equal_nan=True):
        return False
    # A kink, as in ReLU, changes the slope at a few points. Curvature changes it at most.
    is_curved = np.mean(np.asarray(backward(point + 0.02 * tf.sin(9 * point), upstream) != slope)) > 0.5
    return not is_curved or bool(np.asarray(by_point != 0).any())


def _random(shape: tuple, dtype: Any) -> tf.Tensor:
    known = [size or (8 if axis else 2) for axis, size in enumerate(shape)]
    return tf.cast(np.random.default_rng(len(known) + sum(known)).normal(size=known), dtype)
