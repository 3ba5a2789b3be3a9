"""Keras's `compile` and `fit`, for a model with several optimizers and logs of its own."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import keras
import tensorflow as tf

from dgtf import keras_internals
from dgtf.networks.classifier import Classifier
from dgtf.stepping import descent
from dgtf.stepping.checks import check_first_batch, loss_on_logits


class FittedModel(keras_internals.Model):
    needs_balanced_batches: ClassVar[bool] = False
    classifier: Classifier
    num_domains: int | None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._means = _Means()

    def auxiliary_groups(self) -> dict[str, tuple[Callable[[], keras.Optimizer], list[keras.Variable]]]:
        """For each auxiliary optimizer's role: how to make its default, and the variables that it moves."""
        return {}

    def diagnose(self, logs: Mapping[str, float]) -> list[str]:
        """What the latest `logs` show to be going wrong. `fit` gives each message once, as a warning."""
        return []

    def group(self, role: str) -> descent.Group:
        if role == "classifier":
            return self.optimizer, self.classifier.trainable_weights
        return getattr(self, f"{role}_optimizer"), self.auxiliary_groups()[role][1]

    def log(self, **values: tf.Tensor) -> None:
        for name, value in values.items():
            self._means[name].update_state(value)

    def update_metrics(self, *arguments: Any) -> dict[str, tf.Tensor]:
        with tf.variable_creator_scope(_outside_the_trace):
            return self.compute_metrics(*arguments)

    def compile(self, optimizer: Any = "adam", loss: Any = None, metrics: Any = None, **kwargs: Any) -> None:
        """Configures the classifier. `loss` is on logits, and by default sparse cross-entropy.

        Each auxiliary optimizer is a keyword with a default, such as `critic_optimizer`.
        """
        auxiliary = {role: kwargs.pop(f"{role}_optimizer", None) for role in self.auxiliary_groups()}
        if self.distribute_strategy.num_replicas_in_sync > 1:
            kwargs["steps_per_execution"] = 1  # Keras's loop of several steps fails on replicas.
        with self.distribute_strategy.scope():
            super().compile(optimizer=optimizer, loss=loss_on_logits(loss), metrics=metrics, **kwargs)
            descent.prepare(*self.group("classifier"))
            for role, (default, variables) in self.auxiliary_groups().items():
                chosen = keras.optimizers.get(auxiliary[role] or default())
                self.keep_compile_argument(f"{role}_optimizer", chosen)
                if _scales_loss(self.optimizer) and not _scales_loss(chosen):
                    chosen = keras.optimizers.LossScaleOptimizer(chosen)
                descent.prepare(chosen, variables)
                setattr(self, f"{role}_optimizer", chosen)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))

    def share_compilation(self, wrapper: "FittedModel") -> None:
        """Makes this method step with the optimizers, loss and logs of the one that wraps it."""
        shared = [*keras_internals.COMPILED_STATE, "_means"]
        for name in [*shared, *(f"{role}_optimizer" for role in self.auxiliary_groups())]:
            object.__setattr__(self, name, getattr(wrapper, name))  # Untracked: the wrapper owns them.

    @property
    def optimizers(self) -> list[keras.Optimizer]:
        return [self.group(role)[0] for role in ("classifier", *self.auxiliary_groups())]

    def fit(
        self, x: Any = None, y: Any = None, *args: Any, callbacks: Any = None, **kwargs: Any
    ) -> keras.callbacks.History:
        check_first_batch(x, self.num_domains, balanced=self.needs_balanced_batches)
        arguments = inspect.signature(super().fit).bind(x, y, *args, **kwargs).arguments
        callbacks = arguments.setdefault("callbacks", callbacks)
        if type(self).diagnose is not FittedModel.diagnose and not isinstance(callbacks, keras.callbacks.CallbackList):
            arguments["callbacks"] = [Diagnoses(self), *keras.tree.flatten(callbacks or [])]
        return super().fit(**arguments)

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        logs = super().test_step(data)
        return {name: value for name, value in logs.items() if name not in self._means.by_name}

    @property
    def metrics(self) -> list[keras.Metric]:
        return [*super().metrics, *self._means.by_name.values()]


class _Means:
    """Running means, made as their names first appear. Not a dict, which Keras would track and save."""

    def __init__(self) -> None:
        self.by_name: dict[str, keras.metrics.Mean] = {}

    def __getitem__(self, name: str) -> keras.metrics.Mean:
        if name not in self.by_name:
            with tf.init_scope(), tf.variable_creator_scope(_outside_the_trace):
                self.by_name[name] = keras.metrics.Mean(name=name)
        return self.by_name[name]


class Diagnoses(keras.callbacks.Callback):
    def __init__(self, method: FittedModel) -> None:
        super().__init__()
        self.set_model(method)
        self.given: set[str] = set()

    def on_train_batch_end(self, batch: int, logs: Mapping[str, float]) -> None:
        for message in set(self.model.diagnose(logs)) - self.given:
            self.given.add(message)
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _outside_the_trace(create: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
    """For metrics' variables. If its first trace makes any variable, TensorFlow traces the whole step again."""
    if not callable(options["initial_value"]):
        return create(**options)
    with tf.init_scope():
        return create(**options | {"experimental_enable_variable_lifting": False})


def _scales_loss(optimizer: keras.Optimizer) -> bool:
    return isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
