"""What a classifier's batch norms are given. Their statistics carry much of a domain's style (Li et al., 2017)."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf

from dgtf import progress
from dgtf.data.batches import Examples
from dgtf.keras_internals import all_layers
from dgtf.networks.classifier import Classifier

Hook = Callable[[int, tf.Tensor], tf.Tensor]  # From a layer's number and its input, to what it is given in its place.


def style_norms(classifier: Classifier) -> list[keras.layers.BatchNormalization]:
    """Not those of the stage before the head, whose statistics are of classes more than of style."""
    layers = (layer for stage in classifier.stages[: max(len(classifier.stages) - 2, 1)] for layer in all_layers(stage))
    return [layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization) and layer.axis in (-1, 3)]


@contextmanager
def hooked(layers: Sequence[keras.Layer], hook: Hook) -> Iterator[None]:
    def through_hook(number: int, call: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
        return lambda inputs, **options: call(hook(number, inputs), **options)

    for number, layer in enumerate(layers):
        vars(layer)["call"] = through_hook(number, layer.call)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["call"]


def class_moments(classifier: Classifier, examples: Examples) -> np.ndarray:
    """The mean and the mean square of each channel of `style_norms`, as (2, class, channel)."""
    norms, classes = style_norms(classifier), len(classifier.class_names)
    sums = np.zeros((2, classes, sum(norm.moving_mean.shape[0] for norm in norms)))
    if not norms:
        return sums

    @tf.function(input_signature=[tf.TensorSpec([None, *classifier.image_size, 3], tf.uint8)], autograph=False)
    def of_each(images: tf.Tensor) -> tf.Tensor:
        found = {}

        def note(number: int, inputs: tf.Tensor) -> tf.Tensor:
            positions = list(range(1, inputs.shape.rank - 1))
            found[number] = tf.stack([tf.reduce_mean(each, positions) for each in (inputs, tf.square(inputs))])
            return inputs

        with hooked(norms, note):
            classifier(images)  # TensorFlow prunes the stages that follow the last of them.
        return tf.concat([found[number] for number in range(len(norms))], axis=2)

    members, done = np.eye(classes)[examples.labels], 0
    with progress.task("Measuring the sources", len(examples)) as advance:
        for images in examples.in_order(16):
            sums += members[done : done + len(images)].T @ of_each(images).numpy()
            done += len(images)
            advance(len(images))
    return sums / np.maximum(members.sum(axis=0), 1)[:, None]
