"""AugLearn's episodes, and the step that moves its augmenter."""

import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from dgtf.augment import noise
from dgtf.errors import InputError
from dgtf.methods.auglearn.augmenter import Augmenter
from dgtf.methods.auglearn.settings import AugLearnSettings
from dgtf.methods.catalogue import register_method
from dgtf.methods.erm import ERM
from dgtf.stepping.batch import Batch
from dgtf.stepping.descent import only_if, replica_mean
from dgtf.stepping.implicit import hypergradient_and_growth
from dgtf.stepping.method import Losses, Method
from dgtf.stepping.smoothness import check_twice_differentiable

# A real network's Hessian is indefinite, so terms that grow slowly are normal.
_EXPLOSION = 100.0


@register_method("auglearn")
class AugLearn(Method):
    """Learns the augmentation under which a base method does best on a held-out source domain.

    An episode is `inner_steps` steps of the base method, with augmented copies of all domains but one, the pseudo
    target. On its last step the `augmenter` (the paper's A) moves to lower the loss on that domain.

    Example:
        method = dgtf.AugLearn(dgtf.MixStyle(classifier), num_domains=3)
        method.compile("adam", metrics=["accuracy"])
        method.fit(balanced_batches)

    Args:
        base: The method to wrap, or a classifier, which is trained by ERM.
    """

    Settings = AugLearnSettings
    keras_package = "dgtf.2"
    needs_balanced_batches = True
    settings: AugLearnSettings

    def __init__(self, base: keras.Model, **kwargs: Any) -> None:
        perturb = kwargs.pop("perturb", None)
        if not isinstance(base, Method):
            base = ERM(base, perturb=perturb)
        elif perturb is not None or base.augment is not None:
            raise InputError("Give `augment` to AugLearn, and `perturb` to the method that it wraps.")
        for key in ("num_domains", "seed", "total_steps"):  # What only one of the two was given holds for both.
            kwargs[key] = getattr(base, key) if kwargs.get(key) is None else kwargs[key]
            setattr(base, key, getattr(base, key) or kwargs[key])
        super().__init__(base.classifier, base=base.settings, **kwargs)
        self.base = base

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        sources, target = self.split_episode(self.start_step(data))
        # The augmenter moves first, before the classifier steps on these images of the pseudo target.
        if self.settings.learning == "implicit":
            self.every(self.settings.inner_steps, partial(self._hyper_step, sources, target))
        elif self.settings.learning == "direct":
            self.every(self.settings.inner_steps, partial(self._direct_step, target))
        batch, shift = self.training_batch(sources)
        self.base.train_step(batch.joined(target).pack())
        self.log(shift=shift)
        self.step.assign_add(1)
        return self.get_metrics_result()

    def split_episode(self, batch: Batch) -> tuple[Batch, Batch]:
        """The pseudo sources and the pseudo target. Their shapes do not depend on which it is."""
        count = self.num_domains or 0
        key, episode = zlib.crc32(f"{self.seed} episode".encode()), self.step // self.settings.inner_steps
        held_out = noise.integers([1], key=key, position=episode)[0] % count
        size = noise.batch_size(batch.images)
        if not self.jit_compile:
            counts = tf.reduce_sum(tf.one_hot(batch.domains, count, dtype=tf.int32), axis=0)
            tf.debugging.assert_equal(counts * count, size, "AugLearn needs equally many images of each domain")
        order = tf.argsort(tf.cast(batch.domains == held_out, tf.int32), stable=True)
        return batch.take(order[: size - size // count]), batch.take(order[size - size // count :])

    def training_batch(self, sources: Batch) -> tuple[Batch, tf.Tensor]:
        """The pseudo sources with augmented copies of some, and how far the augmenter moved those."""
        with self.sandbox("choice"):
            chosen = sources.take(self.noise.some(sources.images, self.settings.augmented_share))
            copies = chosen.with_images(self.augmenter(chosen.images))
        shift = tf.reduce_mean(tf.abs(copies.images - chosen.images))
        return sources.joined(copies), shift

    def inner_loss(self, sources: Batch) -> tf.Tensor:
        with self.sandbox("inner"):
            return self.base.classifier_loss(self.training_batch(sources)[0]) + self.weight_penalty()

    def outer_loss(self, target: Batch) -> tf.Tensor:
        return self.task_loss(target, self.classifier(target.images, training=False))

    def _hyper_step(self, sources: Batch, target: Batch) -> None:
        optimizer, hyperweights = self.group("augmenter")
        scale = optimizer.scale_loss(1.0)

        def scaled_outer_loss() -> tf.Tensor:
            loss = self.outer_loss(target)
            self.log(outer=loss)
            return loss * scale

        gradients, growth = hypergradient_and_growth(
            partial(self.inner_loss, sources),
            scaled_outer_loss,
            self.classifier.trainable_weights,
            hyperweights,
            self.settings.neumann_terms,
            self.settings.neumann_step,
            average=replica_mean,
        )
        norm = tf.linalg.global_norm(gradients) / scale
        finite = tf.math.is_finite(norm)
        # In float16 an overflow is routine: the optimizer must see it, to skip it and lower its scale.
        exploded = tf.where(finite, growth > _EXPLOSION, not tf.is_tensor(scale))
        self.log(hypergradient=tf.where(finite & ~exploded, norm, 0), exploded=tf.cast(exploded, self.dtype))
        only_if(~exploded, lambda: optimizer.apply(gradients, hyperweights))

    def _direct_step(self, target: Batch) -> None:
        """The paper's variant without meta-learning."""
        with self.sandbox("direct"), tf.GradientTape() as tape:
            loss = self.outer_loss(target.with_images(self.augmenter(target.images)))
        self.descend(tape, loss, "augmenter")
        self.log(outer=loss)

    def compute_losses(self, batch: Batch) -> Losses:
        return self.base.compute_losses(self.training_batch(batch)[0])

    def illustrate(self, images: tf.Tensor) -> dict[str, dict[str, tf.Tensor]]:
        return {"augmented": {"raw": images, "augmented": self.augmenter(images)}, **self.base.illustrate(images)}

    def create_networks(self) -> None:
        self.augmenter = Augmenter(frequency=self.settings.space == "frequency", spread=self.settings.spread)

    def auxiliary_groups(self) -> dict[str, tuple[Callable[[], keras.Optimizer], list[keras.Variable]]]:
        default = partial(keras.optimizers.Adam, 2e-3)
        return {"augmenter": (default, self.augmenter.trainable_weights), **self.base.auxiliary_groups()}

    def compile(self, optimizer: Any = "adam", loss: Any = None, metrics: Any = None, **kwargs: Any) -> None:
        super().compile(optimizer, loss, metrics, **kwargs)
        self.base.share_compilation(self)
        if self.settings.learning == "implicit":
            check_twice_differentiable(self.classifier, self.loss)

    def diagnose(self, logs: Mapping[str, float]) -> list[str]:
        exploded = (
            "AugLearn's Neumann series exploded, and that update of the augmenter was dropped. If the "
            f"log 'exploded' stays above zero, lower method.neumann_step from {self.settings.neumann_step}."
        )
        return [*([exploded] if logs.get("exploded") else []), *self.base.diagnose(logs)]

    def get_config(self) -> dict[str, Any]:
        config = {**super().get_config(), "base": keras.saving.serialize_keras_object(self.base)}
        del config["classifier"], config["perturb"]
        return config
