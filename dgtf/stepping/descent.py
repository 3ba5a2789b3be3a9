"""Differentiating, loss scaling, averaging over replicas and applying, for every method."""

from collections.abc import Callable, Sequence
from functools import reduce

import keras
import tensorflow as tf

from dgtf import keras_internals

Group = tuple[keras.Optimizer, Sequence[keras.Variable]]


def descend(tape: tf.GradientTape, loss: tf.Tensor, *groups: Group) -> None:
    """Moves each group of variables down `loss` with its optimizer, from one backward pass."""
    groups = tuple(group for group in groups if group[1])
    # In float16 each optimizer keeps its own loss scale. The smallest overflows for none of them.
    scales = [optimizer.scale_loss(1.0) for optimizer, _ in groups]
    is_scaled = any(map(tf.is_tensor, scales))
    shared = reduce(tf.minimum, scales) if is_scaled else 1.0
    sources = [[variable.value for variable in variables] for _, variables in groups]
    gradients = tape.gradient(loss, sources, output_gradients=tf.cast(shared, loss.dtype))
    for (optimizer, variables), scale, group in zip(groups, scales, gradients, strict=True):
        connected = [(g, variable) for g, variable in zip(group, variables, strict=True) if g is not None]
        averaged = replica_mean([tf.convert_to_tensor(g) for g, _ in connected])
        if is_scaled or scale != 1:
            averaged = [g * (scale / shared) for g in averaged]
        optimizer.apply(averaged, [variable for _, variable in connected])


def prepare(optimizer: keras.Optimizer, variables: Sequence[keras.Variable]) -> None:
    """Makes the optimizer's state now: it cannot be made under a condition, or restored if absent."""
    if tf.distribute.get_strategy().num_replicas_in_sync > 1:
        # Keras would sum over replicas only after each has clipped and checked its own gradients.
        keras_internals.stop_summing_over_replicas(getattr(optimizer, "inner_optimizer", optimizer))
    if variables and not optimizer.built:
        optimizer.build(variables)


def replica_mean(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1 or not tensors:
        return tensors
    return context.all_reduce(tf.distribute.ReduceOp.MEAN, tensors)


def only_if(condition: tf.Tensor, update: Callable[[], None]) -> None:
    """Runs `update` if `condition`, which all replicas must agree on. It costs nothing otherwise."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        tf.cond(condition, update, lambda: None)
        return

    # Replicas cannot meet inside a branch, so they meet first and branch together.
    def branch(strategy: tf.distribute.Strategy, conditions: object, updates: object) -> None:
        def on_each_replica() -> None:
            strategy.extended.call_for_each_replica(lambda own: own(), args=(updates,))

        tf.cond(strategy.experimental_local_results(conditions)[0], on_each_replica, lambda: None)

    context.merge_call(branch, args=(condition, update))
