"""What every method shares: Keras's protocol, the step's noise, and the logs."""

import inspect
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import keras
import tensorflow as tf

from dgtf import keras_internals
from dgtf.augment import noise
from dgtf.errors import InputError
from dgtf.networks.classifier import Classifier
from dgtf.networks.precision import dtype_policy
from dgtf.settings.base import MethodSettings
from dgtf.stepping import descent
from dgtf.stepping.batch import Batch
from dgtf.stepping.checks import check_first_batch, loss_on_logits


@dataclass
class Losses:
    """A method's named losses on one batch, and the logits that the training metrics score."""

    terms: dict[str, tf.Tensor]
    logits: tf.Tensor

    @property
    def total(self) -> tf.Tensor:
        return tf.add_n(list(self.terms.values()))


class Method(keras_internals.Model):
    """A way to train a classifier. Calling it gives the classifier's logits.

    A subclass writes `compute_losses`. The classifier then descends their sum; a method with networks
    of its own also writes `create_networks`, `auxiliary_groups` and `train_step`.

    Args:
        classifier: A `dgtf.Classifier`, or a functional model from RGB in 0..255 to logits.
        num_domains: How many source domains there are. Batches number them from 0.
        augment: A layer that each training batch passes through first, such as a crop.
        perturb: A layer that changes their appearance next, such as amplitude mix.
        seed: With the step and the replica, it decides all noise in training, dropout included.
        total_steps: The length of training, for settings that are given as fractions of it.
        **settings: The fields of the method's `Settings`.
    """

    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    needs_balanced_batches: ClassVar[bool] = False
    keras_package: ClassVar[str] = "dgtf"  # Numbered once a built-in method's earlier files need other networks.
    settings: Any

    def __init__(
        self,
        classifier: keras.Model,
        *,
        num_domains: int | None = None,
        augment: keras.Layer | None = None,
        perturb: keras.Layer | None = None,
        seed: int = 0,
        total_steps: int | None = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(classifier, Classifier):
            classifier = Classifier.from_model(classifier)
        super().__init__(name=name, dtype=classifier.stage_policy, autocast=False)
        self.settings = self.Settings.parse(settings)
        if num_domains is None and self.settings.min_domains > 1:
            raise InputError(f"{type(self).__name__} needs num_domains, the number of source domains.")
        self.settings.check_domains(1 if num_domains is None else num_domains)
        self.classifier = classifier
        self.num_domains, self.seed, self.total_steps = num_domains, seed, total_steps
        self.augment, self.perturb = augment, perturb
        self.noise = noise.Noise(seed)
        self.step = self.add_weight(
            name="step", dtype="int64", initializer="zeros", trainable=False, aggregation="only_first_replica"
        )
        self._means = _Means()
        with dtype_policy(self.dtype_policy):
            self.create_networks()
        self.built = True

    # What a method defines.

    def create_networks(self) -> None:
        """Makes and builds the method's own layers."""

    def auxiliary_groups(self) -> dict[str, tuple[Callable[[], keras.Optimizer], list[keras.Variable]]]:
        """For each auxiliary optimizer's role: how to make its default, and the variables that it moves."""
        return {}

    def compute_losses(self, batch: Batch) -> Losses:
        """The named losses. Called inside `sandbox`, so it changes no weights."""
        raise NotImplementedError

    def classifier_loss(self, batch: Batch) -> tf.Tensor:
        """The loss that AugLearn differentiates when it wraps this method."""
        return self.compute_losses(batch).total

    def illustrate(self, images: tf.Tensor) -> dict[str, dict[str, tf.Tensor]]:
        """Pictures of what the method does to `images`, by name. Each is a row of images for each caption."""
        return {}

    def diagnose(self, logs: Mapping[str, float]) -> list[str]:
        """What the latest `logs` show to be going wrong. `fit` gives each message once, as a warning."""
        return []

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        batch = self.start_step(data)
        with self.recording() as tape:
            losses = self.compute_losses(batch)
            loss = losses.total + self.weight_penalty()
        self.descend(tape, loss, "classifier")
        return self.finish_step(batch, loss, losses)

    # What it builds on.

    def task_loss(self, batch: Batch, logits: tf.Tensor) -> tf.Tensor:
        """The loss that was passed to `compile`, as a mean over this replica's batch."""
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        return tf.cast(self.compiled_loss_of(batch.labels, logits, batch.weights) * replicas, self.dtype)

    def weight_penalty(self) -> tf.Tensor:
        """What the classifier's Keras regularizers and `add_loss` have added in the current sandbox."""
        # Keras's own `losses` fails in a stateless scope, and forgets a pass as soon as another begins.
        weights = [weight for weight in self.classifier.trainable_weights if weight.regularizer]
        penalties = [*keras_internals.added_losses(), *(weight.regularizer(weight) for weight in weights)]
        return sum((tf.cast(penalty, self.dtype) for penalty in penalties), tf.zeros((), self.dtype))

    def perturbed(self, images: tf.Tensor) -> tf.Tensor:
        return images if self.perturb is None else self.perturb(images, training=True)

    def group(self, role: str) -> descent.Group:
        if role == "classifier":
            return self.optimizer, self.classifier.trainable_weights
        return getattr(self, f"{role}_optimizer"), self.auxiliary_groups()[role][1]

    def descend(self, tape: tf.GradientTape, loss: tf.Tensor, *roles: str) -> None:
        """Moves the variables of each role down `loss`, with that role's optimizer."""
        descent.descend(tape, loss, *map(self.group, roles))

    def every(self, period: int, update: Callable[[], None]) -> None:
        """Runs `update` on the last step of each `period`."""
        if period == 1:
            update()
        else:
            descent.only_if(tf.equal((self.step + 1) % period, 0), update)

    def ramp(self, start: float, end: float) -> tf.Tensor:
        """Rises from 0 to 1 between two fractions of training."""
        if not end:
            return tf.ones((), self.dtype)
        if self.total_steps is None:
            raise InputError(f"{type(self).__name__} has a setting in fractions of training: pass total_steps too.")
        steps_in = tf.cast(self.step, self.dtype) - start * self.total_steps
        return tf.clip_by_value(steps_in / max((end - start) * self.total_steps, 1), 0, 1)

    def sandbox(self, purpose: str, values: Sequence[tuple[keras.Variable, tf.Tensor]] = ()) -> keras.StatelessScope:
        """A scope in which no variable changes, and all noise follows from seed, step, replica and `purpose`.

        Inside it, each variable in `values` has the value that stands beside it.
        """
        states = [variable for variable in self.variables if variable.name == "seed_generator_state"]
        replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        key = zlib.crc32(f"{self.seed} {purpose}".encode()) + 2**32 * replica
        seeds = noise.integers([len(states), 2], key=key, position=self.step.value)
        mapping = [(state, tf.cast(seed, state.dtype)) for state, seed in zip(states, tf.unstack(seeds), strict=True)]
        return keras.StatelessScope([*mapping, *values], collect_losses=True)

    @contextmanager
    def recording(self) -> Iterator[tf.GradientTape]:
        """A sandbox with a gradient tape. On leaving it, the batch-norm statistics that it saw are kept."""
        with self.sandbox("losses") as scope, tf.GradientTape(persistent=True) as tape:
            yield tape
        changed = [weight for weight in self.non_trainable_weights if scope.get_current_value(weight) is not None]
        values = descent.replica_mean([scope.get_current_value(weight) for weight in changed])
        for weight, value in zip(changed, values, strict=True):
            weight.assign(value)

    def start_step(self, data: Any) -> Batch:
        batch = Batch.unpack(data)
        if self.augment is None:
            return batch
        with self.sandbox("augment"):
            return batch.with_images(tf.cast(self.augment(batch.images, training=True), self.dtype))

    def log(self, **values: tf.Tensor) -> None:
        for name, value in values.items():
            self._means[name].update_state(value)

    def finish_step(self, batch: Batch, loss: tf.Tensor, losses: Losses) -> dict[str, tf.Tensor]:
        self.track_loss(loss)
        self.log(**losses.terms)
        self.step.assign_add(1)
        with tf.variable_creator_scope(_outside_the_trace):
            return self.compute_metrics(batch.images, batch.labels, losses.logits, batch.weights)

    # Keras's protocol.

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        images = inputs["images"] if isinstance(inputs, dict) else inputs
        if self.augment is not None and tuple(images.shape[1:3]) != self.classifier.image_size:
            images = self.augment(images, training=False)  # Images that are sized for a training crop.
        return self.classifier(images, training=training)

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

    def share_compilation(self, wrapper: "Method") -> None:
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
        if type(self).diagnose is not Method.diagnose and not isinstance(callbacks, keras.callbacks.CallbackList):
            arguments["callbacks"] = [_Diagnoses(), *keras.tree.flatten(callbacks or [])]
        return super().fit(**arguments)

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        logs = super().test_step(data)
        return {name: value for name, value in logs.items() if name not in self._means.by_name}

    @property
    def metrics(self) -> list[keras.Metric]:
        return [*super().metrics, *self._means.by_name.values()]

    def get_config(self) -> dict[str, Any]:
        layers = {"classifier": self.classifier, "augment": self.augment, "perturb": self.perturb}
        return {
            **{key: keras.saving.serialize_keras_object(layer) for key, layer in layers.items()},
            **self.settings.model_dump(mode="json", exclude={"name"}),
            "num_domains": self.num_domains,
            "seed": self.seed,
            "total_steps": self.total_steps,
            "name": self.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{key: keras.saving.deserialize_keras_object(value) for key, value in config.items()})


class _Means:
    """Running means, made as their names first appear. Not a dict, which Keras would track and save."""

    def __init__(self) -> None:
        self.by_name: dict[str, keras.metrics.Mean] = {}

    def __getitem__(self, name: str) -> keras.metrics.Mean:
        if name not in self.by_name:
            with tf.init_scope(), tf.variable_creator_scope(_outside_the_trace):
                self.by_name[name] = keras.metrics.Mean(name=name)
        return self.by_name[name]


class _Diagnoses(keras.callbacks.Callback):
    def on_train_begin(self, logs: Any = None) -> None:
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
