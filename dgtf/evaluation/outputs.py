"""What one forward pass tells of each image: its logits, and the features that familiarity is judged by."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from dgtf import progress
from dgtf.data.batches import Examples
from dgtf.evaluation.inference import on_pixels
from dgtf.keras_internals import layer_calls
from dgtf.networks.classifier import Classifier

LOOKS = ("brightness", "contrast", "saturation", "red over blue", "green over magenta", "sharpness")
_WIDEST = 2048


@dataclass(frozen=True)
class Outputs:
    """A row for each image.

    Attributes:
        logits: Before the temperature.
        embedding: The input of the classifier's last layer.
        style: The mean and deviation of each channel of the first stage. Empty if there is only one stage.
        looks: The measures that `LOOKS` names, in grey levels, at the model's size.
    """

    logits: np.ndarray
    embedding: np.ndarray
    style: np.ndarray
    looks: np.ndarray

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))


Observe = Callable[[Examples, str], Outputs]  # The text is a title for its progress.


class Observation:
    """From float images to their outputs side by side in one tensor, which is how a network is run."""

    def __init__(self, classifier: Classifier) -> None:
        *self._body, head = classifier.stages
        self._head = _opened(head)
        self.edges = np.zeros(5, int)  # Where each output begins and ends, once this has been called or traced.

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        features, style = images, tf.zeros([tf.shape(images)[0], 0])
        for stage in self._body:
            features = stage(features, training=False)
            if stage is self._body[0]:
                mean, variance = tf.nn.moments(_by_position(features), axes=[1])
                style = _narrowed(tf.concat([mean, tf.sqrt(variance)], axis=1))
        last, logits = self._head(features)
        embedding = _narrowed(tf.reduce_mean(_by_position(last), axis=1))
        columns = [tf.cast(logits, tf.float32), embedding, style, _looks(images)]
        self.edges = np.cumsum([0, *(column.shape[1] for column in columns)])
        return tf.concat(columns, axis=1)

    def apart(self, rows: Any) -> Outputs:
        return Outputs(*(rows[:, start:stop] for start, stop in pairwise(self.edges.tolist())))


class Observer:
    """Call it with examples for their `Outputs`, with the classifier's weights as they are then."""

    def __init__(self, classifier: Classifier) -> None:
        self._observation = Observation(classifier)
        self._run = on_pixels(self._observation, classifier)

    def __call__(self, examples: Examples, title: str = "Evaluating") -> Outputs:
        parts = [np.zeros((0, self._observation.edges[-1]), np.float32)]
        with progress.task(title, len(examples)) as advance:
            for images in examples.in_order():
                parts.append(self._run(images))
                advance(len(images))
        return self._observation.apart(np.concatenate(parts))

    def of_pixels(self, images: np.ndarray) -> Outputs:
        """`images` is one uint8 batch at the classifier's size."""
        return self._observation.apart(self._run(images))


def _opened(head: keras.Layer) -> Callable[[tf.Tensor], Any]:
    """The head, giving the input of its last layer that has weights before its own output."""
    calls = layer_calls(head)
    weighted = [call for call in calls if getattr(call.operation, "weights", None)]
    if not weighted:
        return lambda features: (features, head(features))
    last = weighted[-1]
    if last is calls[-1] and len(last.input_tensors) == 1 and layer_calls(last.operation):  # A nested model.
        before, nested = keras.Model(head.inputs[0], last.input_tensors[0]), _opened(last.operation)
        return lambda features: nested(before(features))
    return keras.Model(head.inputs[0], [last.input_tensors[0], head.outputs[0]])


def _by_position(features: tf.Tensor) -> tf.Tensor:
    """Maps, tokens and vectors alike, as (image, position, channel)."""
    positions = tf.reduce_prod(tf.shape(features)[1:-1])
    return tf.reshape(tf.cast(features, tf.float32), [-1, positions, features.shape[-1]])


def _narrowed(vectors: tf.Tensor) -> tf.Tensor:
    """Folds a very wide vector onto itself. For a flattened map, that averages over positions."""
    if (width := vectors.shape[1]) <= _WIDEST:
        return vectors
    padded = tf.pad(vectors, [[0, 0], [0, -width % _WIDEST]])
    return tf.reduce_mean(tf.reshape(padded, [-1, padded.shape[1] // _WIDEST, _WIDEST]), axis=1)


def widened(kernel: np.ndarray, width: int) -> np.ndarray:
    """From a kernel for the embedding, the one that gives the same from the `width` inputs that it was folded from."""
    folds = -(-width // _WIDEST)
    return np.tile(kernel, (folds, 1))[:width] / folds


def _looks(images: tf.Tensor) -> tf.Tensor:
    def mean(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(values, axis=[1, 2])

    red, green, blue = tf.unstack(images, axis=3)
    grey = (red + green + blue) / 3
    chroma = tf.maximum(tf.maximum(red, green), blue) - tf.minimum(tf.minimum(red, green), blue)
    edges = (mean(tf.square(grey[:, 1:] - grey[:, :-1])) + mean(tf.square(grey[:, :, 1:] - grey[:, :, :-1]))) / 2
    casts = mean(red - blue), mean(green - (red + blue) / 2)
    return tf.stack([mean(grey), tf.math.reduce_std(grey, axis=[1, 2]), mean(chroma), *casts, tf.sqrt(edges)], axis=1)
