"""Inference on a CPU that works out once what depends on the weights alone: folded and transformed kernels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import keras
import tensorflow as tf

from dgtf.keras_internals import get_stateless_scope
from dgtf.networks import hardware

Weights = Callable[[], tf.Tensor]  # Reads variables, and no image.
Scaled = Callable[[Weights], tf.Tensor]  # A convolution again, with each filter multiplied by a gain.

_tracing: ContextVar["Folds | None"] = ContextVar("folds", default=None)


class Folds:
    """The prepared weights of one graph. Trace it in `tracing`, and call `refresh` before each use.

    The model is left as it is. A convolution offers to be done again with other gains, and a batch norm that follows
    takes that up. TensorFlow prunes the first one, unless something else reads it.
    """

    def __init__(self) -> None:
        self._recipes: list[Weights] = []
        self._values: list[tf.Tensor] = []
        self._sources: dict[int, keras.Variable] = {}
        self._seen: list[tf.Tensor] = []
        self._offers: dict[Any, Scaled] = {}

    @contextmanager
    def tracing(self) -> Iterator[Self]:
        token = _tracing.set(self)
        try:
            yield self
        finally:
            _tracing.reset(token)
            self._offers.clear()

    def offer(self, outputs: tf.Tensor, scaled: Scaled) -> None:
        self._offers[outputs.ref()] = scaled

    def offered(self, outputs: tf.Tensor) -> Scaled | None:
        return self._offers.get(outputs.ref())

    def watch(self, layer: keras.Layer) -> None:
        """A change in its weights makes the prepared ones stale."""
        for weight in layer.weights:
            if id(weight) not in self._sources:
                self._sources[id(weight)] = weight
                with tf.init_scope():
                    self._seen.append(tf.identity(weight.value))

    def once(self, recipe: Weights) -> tf.Tensor:
        """`recipe()`, as an input of the graph."""
        place = len(self._recipes)
        self._recipes.append(recipe)
        with tf.init_scope():
            self._values.append(recipe())
        spec = tf.TensorSpec.from_tensor(self._values[place])
        return tf.compat.v1.get_default_graph().capture_call_time_value(lambda: self._values[place], spec)

    def refresh(self) -> None:
        now = [tf.identity(weight.value) for weight in self._sources.values()]
        if not all(tf.reduce_all(new == old) for new, old in zip(now, self._seen, strict=True)):
            self._values = [recipe() for recipe in self._recipes]
            self._seen = now


def current(layer: keras.Layer) -> Folds | None:
    """Where `layer` may prepare its weights. In half precision, a folded kernel would round otherwise."""
    if (folds := _tracing.get()) is None or layer.compute_dtype != "float32":
        return None
    return folds if tf.inside_function() and hardware.uses_cpu_kernels() and get_stateless_scope() is None else None
