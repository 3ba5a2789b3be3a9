"""VDN's losses and its step."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from dgtf.augment.noise import batch_size
from dgtf.errors import InputError
from dgtf.keras_internals import all_layers
from dgtf.methods.catalogue import register_method
from dgtf.methods.vdn import light, paper
from dgtf.methods.vdn import losses as vdn_losses
from dgtf.methods.vdn.design import Design
from dgtf.methods.vdn.layers import doublings
from dgtf.methods.vdn.settings import VDNSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.checks import early_stages, warn_if_frozen
from dgtf.stepping.method import Losses, Method

_DESIGNS = {"light": light.DESIGN, "paper": paper.DESIGN}
_STRIDE = 8  # Of the content, as in the paper. From finer maps, G keeps the texture and changes only colours.
# A generator that still leaves this much of the images' variance after so many steps is not learning.
_MOST_UNEXPLAINED, _STEPS_TO_LEARN = 0.8, 200


@dataclass
class VDNLosses(Losses):
    """With what the critics' loss and the logs reuse of the pass."""

    swap_scores: tf.Tensor | None = None
    unexplained: tf.Tensor | None = None


@register_method("vdn")
class VDN(Method):
    """Separates content from style, and trains the classifier on images with their styles swapped.

    The classifier is split into a content encoder (the paper's Ec) and the rest (Et). Beside it are a
    `style_encoder` (Ed), a `generator` (G), an `image_critic` (Dx) and a `content_critic` (Dc).

    Example:
        method = dgtf.VDN(classifier, num_domains=3)
        method.compile("adam", metrics=["accuracy"])
        method.fit(batches)
        restyled = method.swap_styles(content_images, style_images)
    """

    Settings = VDNSettings
    keras_package = "dgtf.2"
    settings: VDNSettings

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        batch = self.start_step(data)
        with self.recording() as tape:
            losses = self.compute_losses(batch)
            loss = self.weighted(losses.terms) + self.weight_penalty()

        def update_critics() -> None:
            with self.sandbox("critics"), tape:
                terms = self.compute_critic_losses(batch, losses)
                critic_loss = self.weighted(terms)
            self.descend(tape, critic_loss, "critic")
            self.log(**terms)

        self.descend(tape, loss, "classifier", "generator")
        if self.group("critic")[1]:
            self.every(self.design.critic_every, update_critics)
        if self.settings.posterior:
            self.log(unexplained=losses.unexplained)
        return self.finish_step(batch, loss, losses)

    def compute_losses(self, batch: Batch) -> VDNLosses:
        """What the classifier, the style encoder and the generator descend."""
        settings, terms, images = self.settings, {}, self.perturbed(batch.images)
        content = self.encode_content(images, training=True)
        if settings.regularizer == "adversarial":
            terms["reg"] = self._estimate_divergence(content, batch.domains)
        elif settings.regularizer == "reparameterized":
            terms["reg"], content = self._sample_around(content)
        if not settings.posterior:
            logits, task_terms = self._classify(batch, content)
            return VDNLosses(terms | task_terms, logits)

        partners, some = self._partners_from_other_domains(batch.domains), self._rows_to_compare(images)
        originals = tf.gather(images, some)
        rebuilt = self.generator([tf.gather(content, some), self.style_encoder(originals)])
        # Styles come from before `perturb`: amplitude mix would blend one domain's with another's.
        swapped = self.generator([content, tf.gather(self.style_encoder(batch.images), partners)])
        swap_scores = self._judge(swapped, tf.gather(batch.domains, partners))
        terms["rec"] = self._distance(originals, rebuilt)
        terms["gan"] = -tf.reduce_mean(swap_scores)
        if self.design.restyle_weight:
            found = tf.cast(self._content_by_fixed_encoder(tf.gather(swapped, some)), self.dtype)
            own, lender = (
                tf.cast(tf.stop_gradient(tf.gather(content, rows)), self.dtype)
                for rows in (some, tf.gather(partners, some))
            )
            terms["restyle"] = vdn_losses.restyling_error(found, own, lender)
        logits, task_terms = self._classify(batch, content, swapped if settings.swap_weight else None)
        return VDNLosses(terms | task_terms, logits, swap_scores, vdn_losses.unexplained_share(originals, rebuilt))

    def compute_critic_losses(self, batch: Batch, losses: VDNLosses) -> dict[str, tf.Tensor]:
        """What the two critics descend."""
        terms = {}
        if self.settings.regularizer == "adversarial":
            terms["content_critic"] = -losses.terms["reg"]
        if self.settings.posterior:
            judge = partial(self._judge, domains=batch.domains)
            if self.design.penalises_slope:
                real_scores, terms["r1"] = vdn_losses.scores_and_r1(judge, batch.images)
            else:
                real_scores = judge(batch.images)
            terms["image_critic"] = vdn_losses.hinge_loss(real_scores, losses.swap_scores)
        return terms

    def weighted(self, terms: dict[str, tf.Tensor]) -> tf.Tensor:
        settings, warmth = self.settings, self._warmth()
        weights = {
            "task": 1.0,
            "task_swapped": warmth * settings.swap_weight,
            "reg": warmth * settings.reg_weight,
            "rec": settings.rec_weight,
            "restyle": self.design.restyle_weight,
            "gan": warmth * settings.gan_weight,
            "content_critic": settings.reg_weight,
            "image_critic": settings.gan_weight,
            "r1": settings.gan_weight,
        }
        return tf.add_n([weights[name] * term for name, term in terms.items()])

    def classifier_loss(self, batch: Batch) -> tf.Tensor:
        terms = self.compute_losses(batch).terms
        return self.weighted({name: terms[name] for name in ("task", "task_swapped") if name in terms})

    def encode_content(self, images: tf.Tensor, *, training: bool = False) -> tf.Tensor:
        """The paper's zc."""
        return self.classifier.up_to(self.split, images, training=training)

    def draw(self, images: tf.Tensor, style: tf.Tensor) -> tf.Tensor:
        """G(Ec(images), style)."""
        return self.generator([self.encode_content(images), style])

    def swap_styles(self, content_images: tf.Tensor, style_images: tf.Tensor) -> tf.Tensor:
        """Each content image, drawn in the style of its counterpart. All are RGB in 0..255."""
        if not self.settings.posterior:
            raise InputError("With posterior=False, VDN has no generator to swap styles with.")
        return self.draw(content_images, self.style_encoder(tf.cast(style_images, self.dtype)))

    def illustrate(self, images: tf.Tensor) -> dict[str, dict[str, tf.Tensor]]:
        if not self.settings.posterior:
            return {}
        styles = tf.roll(images, -1, axis=0)
        rebuilt, swapped = self.swap_styles(images, images), self.swap_styles(images, styles)
        return {"style_swaps": {"content": images, "rebuilt": rebuilt, "swapped": swapped, "style": styles}}

    def diagnose(self, logs: Mapping[str, float]) -> list[str]:
        if logs.get("unexplained", 0) < _MOST_UNEXPLAINED or self.step.numpy() < _STEPS_TO_LEARN:
            return []
        return [
            "VDN's generator is not learning: its rebuilt images are hardly better than flat colour (the log "
            f"'unexplained' is over {_MOST_UNEXPLAINED}), so its swaps are likely to do harm. {self.design.remedy}"
        ]

    def _warmth(self) -> tf.Tensor:
        """0 while the generator only learns to draw. It then rises to 1, over as many steps again."""
        steps = min(self.settings.warmup_steps, self.total_steps // 4 if self.total_steps else math.inf)
        if not steps:
            return tf.ones((), self.dtype)
        return tf.clip_by_value(tf.cast(self.step, self.dtype) / steps - 1, 0, 1)

    def _classify(
        self, batch: Batch, content: tf.Tensor, swapped: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """The real images' logits, and the task's losses.

        In a batch of their own, batch norm would take the swaps' style out, as it cannot for an unseen domain.
        So Ec reads them with its moving statistics, and Et in one batch with the real images.
        """
        if swapped is None:
            logits = self.classifier.after(self.split, content, training=True)
            return logits, {"task": self.task_loss(batch, logits)}
        with self.sandbox("swapped"):
            swapped_content = tf.cast(self.encode_content(tf.stop_gradient(swapped)), content.dtype)
        both = self.classifier.after(self.split, tf.concat([content, swapped_content], 0), training=True)
        logits, swapped_logits = tf.split(both, 2)
        return logits, {"task": self.task_loss(batch, logits), "task_swapped": self.task_loss(batch, swapped_logits)}

    def _partners_from_other_domains(self, domains: tf.Tensor) -> tf.Tensor:
        """For each image, the position of a random one of another domain, if the batch has any."""
        is_other = tf.cast(domains[:, None] != domains, tf.float32)
        return tf.argmax(is_other + self.noise.uniform([batch_size(domains)] * 2), axis=1, output_type=tf.int32)

    def _rows_to_compare(self, images: tf.Tensor) -> tf.Tensor:
        share = self.design.compared_share(min(self.classifier.image_size))
        return self.noise.some(images, share) if share < 1 else tf.range(batch_size(images))

    def _estimate_divergence(self, content: tf.Tensor, domains: tf.Tensor) -> tf.Tensor:
        codes, prior = self.design.codes_and_prior(tf.reduce_mean(tf.cast(content, self.dtype), [1, 2]), self.noise)
        # The prior meets every domain: a random one would only add noise to the gradient.
        count, every = batch_size(codes), tf.range(self.num_domains)
        labels = tf.one_hot(tf.concat([domains, tf.repeat(every, count)], 0), self.num_domains, dtype=self.dtype)
        both = tf.concat([codes, tf.tile(prior, [self.num_domains, 1])], 0)
        scores = self.content_critic(tf.concat([both, labels], 1), training=True)
        return vdn_losses.kl_lower_bound(scores[:count], scores[count:])

    def _sample_around(self, content: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean = tf.cast(content, self.dtype)
        log_variance = tf.clip_by_value(self.log_variance(mean), -20, 10)
        sample = mean + tf.exp(log_variance / 2) * tf.cast(self.noise.normal(tf.shape(mean)), self.dtype)
        return vdn_losses.gaussian_kl(mean, log_variance), sample

    def _content_by_fixed_encoder(self, images: tf.Tensor) -> tf.Tensor:
        """A loss on it teaches whatever drew `images`, and leaves the classifier alone."""
        fixed = [(weight, tf.stop_gradient(weight.value)) for weight in self.classifier.trainable_weights]
        with self.sandbox("fixed", fixed):
            return self.encode_content(images)

    def _judge(self, images: tf.Tensor, domains: tf.Tensor) -> tf.Tensor:
        """How much each patch looks like a real one from the given domain."""
        chosen = tf.one_hot(domains, self.num_domains, dtype=self.dtype)[:, None, None]
        return tf.reduce_sum(tf.cast(self.image_critic(images), self.dtype) * chosen, axis=-1)

    def _distance(self, images: tf.Tensor, rebuilt: tf.Tensor) -> tf.Tensor:
        in_pixels = self.design.pixel_distance((images - rebuilt) / 127.5)
        if self.settings.reconstruction == "pixels":
            return in_pixels
        own, other = (tf.cast(self.perceptual(each, training=False), self.dtype) for each in (images, rebuilt))
        return vdn_losses.mean_absolute(own - other) + self.design.pixel_weight * in_pixels

    @property
    def design(self) -> Design:
        return _DESIGNS[self.settings.networks]

    def create_networks(self) -> None:
        settings, size, num_domains = self.settings, self.classifier.image_size, self.num_domains or 0
        self.split = self._choose_split()
        content_shape = self.classifier.feature_shapes[self.split]
        channels = content_shape[-1]
        if settings.regularizer != "none":
            warn_if_frozen(self.classifier, self.split, "VDN's regularizer")
        if settings.regularizer == "adversarial":
            self.content_critic = self.design.content_critic(channels, num_domains)
        elif settings.regularizer == "reparameterized":
            # Noise of unit variance would drown a new network's codes, and the task would never start to learn.
            faint = keras.initializers.Constant(-8)
            self.log_variance = keras.layers.Conv2D(
                channels, 1, kernel_initializer="zeros", bias_initializer=faint, dtype=self.dtype
            )
            self.log_variance.build((None, *content_shape))
        if settings.posterior:
            self.style_encoder, self.generator, self.image_critic = self.drawing_networks(size, content_shape)
        if (reconstruction := settings.reconstruction) == "auto":
            reconstruction = "perceptual" if self._encoder_is_pretrained() else "pixels"
        # Settled, so that a saved model gets the same networks: its classifier is rebuilt empty, by any later release.
        self.settings = settings.model_copy(update={"split": self.split, "reconstruction": reconstruction})
        if settings.posterior and reconstruction == "perceptual":
            self.perceptual = self.classifier.frozen_copy_up_to(self.split)

    def drawing_networks(self, size: tuple[int, int], content_shape: tuple[int, ...]) -> tuple[keras.Model, ...]:
        """Ed, G and Dx. Below a stride of 4, G narrows so that its cost stays the same."""
        design, stride = self.design, 2 ** doublings(content_shape, size)
        width = math.ceil(self.settings.generator_width * min(stride / 4, 1))
        return (
            design.style_encoder(size, design.style_size, math.ceil(width * design.style_share)),
            design.generator(size, content_shape, design.style_size, width),
            design.image_critic(size, self.num_domains or 0, self.settings.critic_width),
        )

    def _choose_split(self) -> str:
        """The setting, or else the deepest early stage that is fine enough for the generator."""
        if self.settings.split != "auto":
            return early_stages(self.classifier, [self.settings.split])[0]
        stages, shapes = early_stages(self.classifier), self.classifier.feature_shapes
        side = max(self.classifier.image_size[0] // _STRIDE, self.design.least_side)
        fine = [name for name in stages if shapes[name][0] >= side]
        return fine[-1] if fine else stages[0]

    def _encoder_is_pretrained(self) -> bool:
        """As far as its batch norm shows. Through random features, G learns to draw worse than through pixels."""
        layers = (layer for stage in self.classifier.stages_up_to(self.split) for layer in all_layers(stage))
        return any(
            isinstance(each, keras.layers.BatchNormalization) and each.moving_mean.numpy().any() for each in layers
        )

    def auxiliary_groups(self) -> dict[str, tuple[Callable[[], keras.Optimizer], list[keras.Variable]]]:
        def weights_of(*names: str) -> list[keras.Variable]:
            networks = [getattr(self, name) for name in names if hasattr(self, name)]
            return [weight for network in networks for weight in network.trainable_weights]

        return {
            "generator": (self.design.generator_optimizer, weights_of("style_encoder", "generator", "log_variance")),
            "critic": (self.design.critic_optimizer, weights_of("image_critic", "content_critic")),
        }
