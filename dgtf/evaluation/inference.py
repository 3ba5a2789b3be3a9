"""Running a classifier over many images."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import tensorflow as tf

from dgtf import progress
from dgtf.data.batches import Examples
from dgtf.keras_internals import all_layers
from dgtf.networks import hardware
from dgtf.networks.classifier import Classifier
from dgtf.networks.folding import Folds
from dgtf.networks.tokens import Tokens

Network = Callable[[tf.Tensor], tf.Tensor]
_VALUES_AT_ONCE = 12 * 224 * 224 * 3  # On a CPU, more would push the feature maps out of its cache.


def never_alone(function: Network, classifier: Classifier, images: tf.Tensor) -> tf.Tensor:
    """`function(images)`, with a lone image doubled: for one, oneDNN can pick a convolution 40 times slower."""
    if any(isinstance(layer, Tokens) for layer in all_layers(classifier)):  # DINOv2 is spared that.
        return function(images)
    count = tf.shape(images)[0]
    return function(tf.concat([images, images[: tf.maximum(2 - count, 0)]], axis=0))[:count]


def on_pixels(function: Network, classifier: Classifier) -> Callable[[np.ndarray], np.ndarray]:
    return on_arrays(function, classifier, (*classifier.image_size, 3), np.uint8)


def on_arrays(
    function: Network, classifier: Classifier, shape: tuple[int, ...], dtype: type
) -> Callable[[np.ndarray], np.ndarray]:
    """`function`, which runs `classifier`, as a graph that takes any number of images, or features, of one shape.

    It sees the weights as they are at each call, and has no gradient for them.
    """
    graph = tf.function(lambda images: never_alone(function, classifier, tf.cast(images, tf.float32)), autograph=False)
    with Folds().tracing() as folds:
        concrete = graph.get_concrete_function(tf.TensorSpec([None, *shape], dtype))

    @hardware.full_float32()
    def run(images: np.ndarray) -> np.ndarray:
        folds.refresh()
        pairs = 0 if hardware.has_gpu() else min(round(images.size / (2 * _VALUES_AT_ONCE)), len(images) // 4)
        if not pairs:
            return concrete(tf.constant(images)).numpy()
        with ThreadPoolExecutor(2) as pool:  # One part's operations fill the gaps between the other's.
            parts = pool.map(lambda part: concrete(tf.constant(part)).numpy(), np.array_split(images, 2 * pairs))
            return np.concatenate(list(parts))

    return run


class Logits:
    """Call it with examples for the classifier's logits, with its weights as they are then.

    With `after`, the examples hold that stage's features.
    """

    def __init__(self, classifier: Classifier, after: str = "") -> None:
        self._empty = np.zeros((0, len(classifier.class_names)), np.float32)
        if after:
            shape = classifier.feature_shapes[after]
            self._run = on_arrays(partial(classifier.after, after), classifier, shape, np.float32)
        else:
            self._run = on_pixels(classifier, classifier)

    def __call__(self, examples: Examples, title: str = "Evaluating") -> np.ndarray:
        parts = [self._empty]
        with progress.task(title, len(examples)) as advance:
            for images in examples.in_order():
                parts.append(self._run(images))
                advance(len(images))
        return np.concatenate(parts)
