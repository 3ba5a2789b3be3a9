"""Every private name of Keras and TensorFlow that dgtf uses. After an upgrade, this is the module to mend."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend import get_stateless_scope

# What `compile` leaves on a model, and a training step reads.
COMPILED_STATE = ("optimizer", "_compile_loss", "_compile_metrics", "_loss_tracker")


class Model(keras.Model):
    """Opens to a custom step what `compile` has set up, and lets `fit` run on several workers."""

    def compiled_loss_of(self, labels: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor | None) -> tf.Tensor:
        """Without the penalties that `compute_loss` adds, and divided by the number of replicas."""
        return self._compile_loss(labels, logits, weights)

    def track_loss(self, loss: tf.Tensor) -> None:
        self._loss_tracker.update_state(loss)

    def keep_compile_argument(self, name: str, value: Any) -> None:
        """So that a saved model is compiled with it again."""
        self._compile_config.config[name] = value

    def _make_function(self, step_function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        if not spans_workers(self.distribute_strategy):
            return super()._make_function(step_function)
        # Keras averages workers' logs along their first axis, which a number lacks.
        return super()._make_function(lambda data: {name: log[None] for name, log in step_function(data).items()})

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        if iterator is not None and spans_workers(self.distribute_strategy):
            # Keras would average the first batch over the workers, only to learn its shape.
            _, _, batches = next(iter(iterator))
            iterator, data_batch = None, self.distribute_strategy.experimental_local_results(next(batches))[0]
        super()._maybe_symbolic_build(iterator, data_batch)


def added_losses() -> list[tf.Tensor]:
    """What `add_loss` has added in the current stateless scope."""
    return get_stateless_scope().losses


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """The model, and the layers in it at any depth."""
    return model._flatten_layers()


def has_own_trainable_weights(layer: keras.Layer) -> bool:
    """Even if it is frozen, and not counting those of the layers in it."""
    return bool(layer._trainable_variables)


def seed_states(layer: keras.Layer) -> list[keras.Variable]:
    """The state of every seed generator in it, such as dropout's."""
    return [variable for variable in layer.variables if variable.name == "seed_generator_state"]


def layer_calls(model: keras.Layer) -> list:
    """The calls that make up a functional model, in order, less its inputs. Empty for any other layer."""
    graph = model._functional if isinstance(model, keras.Sequential) else model
    # `layer.output` is no substitute: a reused layer or a nested model answers for another graph.
    by_depth = getattr(graph, "_nodes_by_depth", {})
    return [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth] if not node.is_input]


def layer_that_gave(tensor: keras.KerasTensor) -> keras.Layer:
    return tensor._keras_history.operation


def adam_moments(optimizer: keras.optimizers.Adam, variable: tf.Variable) -> tuple[keras.Variable, keras.Variable]:
    position = optimizer._get_variable_index(variable)
    return optimizer._momentums[position], optimizer._velocities[position]


def stop_summing_over_replicas(optimizer: keras.Optimizer) -> None:
    optimizer._all_reduce_sum_gradients = list


def spans_workers(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy) and strategy.extended._in_multi_worker_mode()


def is_tracing_for_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None
