"""Optimizers as the papers had them in PyTorch, on schedules that follow the method's step."""

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from dgtf.keras_internals import adam_moments
from dgtf.recipe.schema import OptimizerSettings


def make_optimizer(settings: OptimizerSettings, step: keras.Variable, total_steps: int) -> keras.Optimizer:
    options: dict[str, Any] = {
        "learning_rate": _schedule(settings, step, total_steps),
        "global_clipnorm": settings.clip_norm or None,
    }
    if settings.name == "sgd":
        return SGD(settings.weight_decay, momentum=settings.momentum, **options)
    if settings.name == "rmsprop":
        # Keras adds epsilon inside the root, so PyTorch's 1e-8 is squared.
        return RMSprop(settings.weight_decay, rho=0.99, epsilon=1e-16, **options)
    options.update(beta_1=settings.momentum, epsilon=1e-8)
    if settings.name == "adamw":
        return Adam(0.0, weight_decay=settings.weight_decay or None, **options)
    return Adam(settings.weight_decay, **options)


def _schedule(settings: OptimizerSettings, step: keras.Variable, total_steps: int) -> Callable[[], tf.Tensor]:
    """An optimizer's own count would lag: critics and augmenters move only on some steps."""

    def learning_rate() -> tf.Tensor:
        done = tf.cast(step.value, tf.float32)
        rate = tf.constant(settings.learning_rate)
        if settings.schedule == "cosine":
            rate *= (1 + tf.cos(math.pi * done / total_steps)) / 2
        elif settings.schedule == "step":
            rate *= tf.where(done < round(settings.drop_at * total_steps), 1.0, 0.1)
        if settings.warmup:
            rate *= tf.minimum((done + 1) / (settings.warmup * total_steps), 1.0)
        return rate

    return learning_rate


class _CoupledDecay(keras.Optimizer):
    """Adds the decay to the gradient. Keras's own shrinks the weights apart from it."""

    def __init__(self, decay: float, **options: Any) -> None:
        super().__init__(**options)
        self.coupled_decay = decay

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        if self.coupled_decay:
            gradient += self.coupled_decay * variable
        self.move(gradient, variable, learning_rate)

    def move(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        super().update_step(gradient, variable, learning_rate)


class SGD(_CoupledDecay, keras.optimizers.SGD):
    pass


class RMSprop(_CoupledDecay, keras.optimizers.RMSprop):
    pass


class Adam(_CoupledDecay, keras.optimizers.Adam):
    def move(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        """Keras's update, in one kernel instead of ten. On a CPU it takes two fifths of the time."""
        (momentum, velocity), count = adam_moments(self, variable), tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=momentum.value.handle,
            v=velocity.value.handle,
            beta1_power=self.beta_1**count,
            beta2_power=self.beta_2**count,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )
