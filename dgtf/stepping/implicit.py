"""Hypergradients by the implicit function theorem and a Neumann series (Lorraine et al., 2020)."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from dgtf.errors import InputError

Loss = Callable[[], tf.Tensor]
Vector = list[tf.Tensor]


def hypergradient(
    inner_loss: Loss,
    outer_loss: Loss,
    weights: Sequence[Any],
    hyperweights: Sequence[Any],
    terms: int,
    step_size: float,
) -> Vector:
    """The gradient of `outer_loss` in each of `hyperweights`, given that `weights` minimise `inner_loss`.

    The inverse of the inner Hessian H is taken as `step_size * sum((I - step_size * H) ** j)` over
    `j < terms`, which converges if every eigenvalue of `step_size * H` lies between 0 and 2.
    Each loss is called once, and the direct part of the gradient is included.

    Example:
        (gradient,) = dgtf.hypergradient(train_loss, val_loss, [w], [penalty], terms=50, step_size=0.1)
    """
    return hypergradient_and_growth(inner_loss, outer_loss, weights, hyperweights, terms, step_size)[0]


def hypergradient_and_growth(
    inner_loss: Loss,
    outer_loss: Loss,
    weights: Sequence[Any],
    hyperweights: Sequence[Any],
    terms: int,
    step_size: float,
    average: Callable[[Vector], Vector] = list,
) -> tuple[Vector, tf.Tensor]:
    """Also the norm of the series' last term over that of its first. `average` joins replicas."""
    if terms < 1 or step_size <= 0:
        raise InputError(f"terms must be at least 1 and step_size positive; got {terms} and {step_size}.")
    with tf.GradientTape() as tape:
        outer = outer_loss()
    slopes = _gradient(tape, outer, [*weights, *hyperweights])
    first, direct = average(slopes[: len(weights)]), slopes[len(weights) :]

    curvature = second_derivative(inner_loss, weights)
    term = series = first
    for _ in range(terms - 1):
        term = [t - step_size * h for t, h in zip(term, average(curvature(term, weights)), strict=True)]
        series = [s + t for s, t in zip(series, term, strict=True)]

    mixed = curvature(series, hyperweights)
    gradients = average([d - step_size * m for d, m in zip(direct, mixed, strict=True)])
    return gradients, tf.math.divide_no_nan(tf.linalg.global_norm(term), tf.linalg.global_norm(first))


def second_derivative(loss: Loss, weights: Sequence[Any]) -> Callable[[Vector, Sequence[Any]], Vector]:
    """The function `(vector, variables) -> d(dloss/dweights . vector) / dvariables`.

    With `weights` as the variables it is the Hessian-vector product. All calls share one recorded gradient.
    """
    with tf.GradientTape(persistent=True) as outer_tape:
        with tf.GradientTape() as inner_tape:
            value = loss()
        gradient = _gradient(inner_tape, value, weights)
    return lambda vector, variables: _gradient(outer_tape, gradient, variables, vector)


def _gradient(tape: tf.GradientTape, target: Any, variables: Sequence[Any], along: Vector | None = None) -> Vector:
    sources = [variable.value if isinstance(variable, keras.Variable) else variable for variable in variables]
    gradients = tape.gradient(target, sources, output_gradients=along, unconnected_gradients="zero")
    return [tf.convert_to_tensor(gradient) for gradient in gradients]
