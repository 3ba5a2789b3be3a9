"""What a method defines, and what it builds on."""

import zlib
from collections.abc import Callable, Iterator, Sequence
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
from dgtf.stepping.fitting import FittedModel


@dataclass
class Losses:
    """A method's named losses on one batch, and the logits that the training metrics score."""

    terms: dict[str, tf.Tensor]
    logits: tf.Tensor

    @property
    def total(self) -> tf.Tensor:
        return tf.add_n(list(self.terms.values()))


class Method(FittedModel):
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
        with dtype_policy(self.dtype_policy):
            self.create_networks()
        self.built = True

    # What a method defines.

    def create_networks(self) -> None:
        """Makes and builds the method's own layers."""

    def compute_losses(self, batch: Batch) -> Losses:
        """The named losses. Called inside `sandbox`, so it changes no weights."""
        raise NotImplementedError

    def classifier_loss(self, batch: Batch) -> tf.Tensor:
        """The loss that AugLearn differentiates when it wraps this method."""
        return self.compute_losses(batch).total

    def illustrate(self, images: tf.Tensor) -> dict[str, dict[str, tf.Tensor]]:
        """Pictures of what the method does to `images`, by name. Each is a row of images for each caption."""
        return {}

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
        states = keras_internals.seed_states(self)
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

    def finish_step(self, batch: Batch, loss: tf.Tensor, losses: Losses) -> dict[str, tf.Tensor]:
        self.track_loss(loss)
        self.log(**losses.terms)
        self.step.assign_add(1)
        return self.update_metrics(batch.images, batch.labels, losses.logits, batch.weights)

    # As a model.

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        images = inputs["images"] if isinstance(inputs, dict) else inputs
        if self.augment is not None and tuple(images.shape[1:3]) != self.classifier.image_size:
            images = self.augment(images, training=False)  # Images that are sized for a training crop.
        return self.classifier(images, training=training)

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
