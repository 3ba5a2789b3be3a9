"""VDN's losses and its step."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from dgtf.augment.appearance import NegateChannels
from dgtf.augment.noise import batch_size
from dgtf.errors import InputError
from dgtf.methods.catalogue import register_method
from dgtf.methods.vdn import compact, light, paper
from dgtf.methods.vdn import losses as vdn_losses
from dgtf.methods.vdn.settings import VDNSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.checks import early_stages, warn_if_frozen
from dgtf.stepping.method import Losses, Method

_PAPERS_OPTIMIZER = partial(keras.optimizers.RMSprop, 5e-5, rho=0.99, epsilon=1e-16)
_adam = partial(partial, keras.optimizers.Adam, beta_1=0.5)
# The generator's and the critics', unless `compile` is given others. Critics as fast as a new G can drive it to blanks.
_OPTIMIZERS = {
    "paper": (_PAPERS_OPTIMIZER, _PAPERS_OPTIMIZER),
    "light": (_adam(3e-3, beta_1=0.8), _adam(1e-3)),
    "compact": (_adam(3e-3), _adam(1e-3)),
    "guided": (_adam(3e-3), _adam(3e-3)),
}
# A generator that still leaves this much of the images' variance after so many steps is not learning.
_MOST_UNEXPLAINED, _STEPS_TO_LEARN = 0.8, 200


@dataclass
class VDNLosses(Losses):
    swap_scores: tf.Tensor | None = None  # Kept for the critic's own loss, which saves it a pass.
    redrawn: tf.Tensor | None = None  # The positions of the images that were, unless all.
    unexplained: tf.Tensor | None = None


@register_method("vdn")
class VDN(Method):
    """Separates content from style, and trains the classifier on images with their styles swapped.

    The classifier is split into a content encoder (the paper's Ec) and the rest (Et). Beside it are a
    `style_encoder` (Ed), a `generator` (G), an `image_critic` (Dx), a `content_critic` (Dc) and a
    frozen `perceptual` network (Ep).

    Example:
        method = dgtf.VDN(classifier, num_domains=3, preset="light")
        method.compile("adam", metrics=["accuracy"])
        method.fit(batches)
        restyled = method.swap_styles(content_images, style_images)
    """

    Settings = VDNSettings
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
            self.every(self.settings.critic_every, update_critics)
        if losses.unexplained is not None:
            self.log(unexplained=losses.unexplained)
        return self.finish_step(batch, loss, losses)

    def compute_losses(self, batch: Batch) -> VDNLosses:
        """What the classifier, the style encoder and the generator descend."""
        settings, terms = self.settings, {}
        content = self.encode_content(self.perturbed(batch.images), training=True)
        if settings.regularizer == "adversarial":
            terms["reg"] = self._estimate_divergence(content, batch.domains)
        elif settings.regularizer == "reparameterized":
            terms["reg"], content = self._sample_around(content)
        logits = self.classifier.after(self.split, content, training=True)
        terms["task"] = self.task_loss(batch, logits)
        if not settings.posterior:
            return VDNLosses(terms, logits)

        redrawn = self.noise.some(content, settings.swap_share) if settings.swap_share < 1 else None
        if redrawn is not None:
            batch, content = batch.take(redrawn), tf.gather(content, redrawn)
        content = self._content_to_draw(batch.images, content)
        style = self.style_encoder(batch.images)
        partners = self.noise.partners(style)
        rebuilt = self.draw(batch.images, content, style)
        swapped = self.draw(batch.images, content, tf.gather(style, partners))
        swap_scores = self._judge(swapped, tf.gather(batch.domains, partners))
        terms["rec"] = self._distance(batch.images, rebuilt)
        terms["gan"] = -tf.reduce_mean(swap_scores)
        if settings.restyle_weight:
            found, own = (tf.cast(z, self.dtype) for z in (self._content_by_fixed_encoder(swapped), content))
            terms["restyle"] = vdn_losses.restyling_error(found, tf.stop_gradient(own), partners)
        if settings.swap_weight:
            # Only real images are seen at test time, so only they shape the batch-norm statistics.
            with self.sandbox("swapped"):
                examples = swapped if settings.task_trains_generator else tf.stop_gradient(swapped)
                terms["task_swapped"] = self.task_loss(batch, self.classifier(examples, training=True))
        return VDNLosses(terms, logits, swap_scores, redrawn, vdn_losses.unexplained_share(batch.images, rebuilt))

    def compute_critic_losses(self, batch: Batch, losses: VDNLosses) -> dict[str, tf.Tensor]:
        """What the two critics descend."""
        terms = {}
        if self.settings.regularizer == "adversarial":
            terms["content_critic"] = -losses.terms["reg"]
        if self.settings.posterior:
            batch = batch if losses.redrawn is None else batch.take(losses.redrawn)
            judge = partial(self._judge, domains=batch.domains)
            if self.settings.r1_weight:
                real_scores, terms["r1"] = vdn_losses.scores_and_r1(judge, batch.images)
            else:
                real_scores = judge(batch.images)
            hinge = self.settings.gan_loss == "hinge"
            terms["image_critic"] = vdn_losses.critic_loss(real_scores, losses.swap_scores, hinge=hinge)
        return terms

    def weighted(self, terms: dict[str, tf.Tensor]) -> tf.Tensor:
        settings = self.settings
        warmth = self._warmth()
        ramp = warmth * self.ramp(*settings.swap_ramp) if settings.posterior and settings.swap_weight else 0.0
        weights = {
            "task": 1 + ramp * (settings.real_weight - 1),
            "task_swapped": ramp * settings.swap_weight,
            "reg": warmth * settings.reg_weight,
            "rec": settings.rec_weight,
            "restyle": settings.restyle_weight,
            "gan": warmth * settings.gan_weight,
            "content_critic": settings.reg_weight,
            "image_critic": settings.gan_weight,
            "r1": settings.gan_weight * settings.r1_weight,
        }
        return tf.add_n([weights[name] * term for name, term in terms.items()])

    def classifier_loss(self, batch: Batch) -> tf.Tensor:
        terms = self.compute_losses(batch).terms
        return self.weighted({name: terms[name] for name in ("task", "task_swapped") if name in terms})

    def encode_content(self, images: tf.Tensor, *, training: bool = False) -> tf.Tensor:
        """The paper's zc."""
        return self.classifier.up_to(self.split, images, training=training)

    def draw(self, images: tf.Tensor, content: tf.Tensor, style: tf.Tensor) -> tf.Tensor:
        """G(zc, zd). Only the guided generator looks at the `images` that `content` came from."""
        return self.generator([content, style, images] if self.settings.networks == "guided" else [content, style])

    def swap_styles(self, content_images: tf.Tensor, style_images: tf.Tensor) -> tf.Tensor:
        """Each content image, drawn in the style of its counterpart. All are RGB in 0..255."""
        if not self.settings.posterior:
            raise InputError("With posterior=False, VDN has no generator to swap styles with.")
        style = self.style_encoder(tf.cast(style_images, self.dtype))
        return self.draw(tf.cast(content_images, self.dtype), self.encode_content(content_images), style)

    def illustrate(self, images: tf.Tensor) -> dict[str, dict[str, tf.Tensor]]:
        if not self.settings.posterior:
            return {}
        styles = tf.roll(images, -1, axis=0)
        rebuilt, swapped = self.swap_styles(images, images), self.swap_styles(images, styles)
        return {"style_swaps": {"content": images, "rebuilt": rebuilt, "swapped": swapped, "style": styles}}

    def diagnose(self, logs: Mapping[str, float]) -> list[str]:
        if logs.get("unexplained", 0) < _MOST_UNEXPLAINED or self.step.numpy() < _STEPS_TO_LEARN:
            return []
        if self.settings.networks == "light":
            remedy = "Lower method.gan_weight, or raise method.warmup_steps."
        else:
            remedy = 'The preset "light", as in the recipe pacs_vdn, learns in a few hundred steps.'
        return [
            "VDN's generator is not learning: its rebuilt images are hardly better than flat colour (the log "
            f"'unexplained' is over {_MOST_UNEXPLAINED}), so its swaps are likely to do harm. {remedy}"
        ]

    def _warmth(self) -> tf.Tensor:
        """0 while the generator only learns to draw. It then rises to 1, over as many steps again."""
        steps = min(self.settings.warmup_steps, self.total_steps // 4 if self.total_steps else math.inf)
        if not steps:
            return tf.ones((), self.dtype)
        return tf.clip_by_value(tf.cast(self.step, self.dtype) / steps - 1, 0, 1)

    def _estimate_divergence(self, content: tf.Tensor, domains: tf.Tensor) -> tf.Tensor:
        codes = tf.reduce_mean(tf.cast(content, self.dtype), axis=[1, 2])
        if self.settings.prior == "marginal":
            # Against their own mixture, the codes' divergence is the information that they hold about the domain.
            # Their length is fixed, or the encoder could outrun the critic by growing them.
            codes = tf.math.l2_normalize(codes, axis=1) * codes.shape[1] ** 0.5
            prior = tf.stop_gradient(codes)
        else:
            prior = tf.cast(self.noise.normal([batch_size(codes), codes.shape[1]]), self.dtype)
        prior_domains = self.noise.below(self.num_domains, [batch_size(codes)])
        labels = tf.one_hot(tf.concat([domains, prior_domains], 0), self.num_domains, dtype=self.dtype)
        scores = self.content_critic(tf.concat([tf.concat([codes, prior], 0), labels], 1), training=True)
        return vdn_losses.kl_lower_bound(*tf.split(scores, 2))

    def _sample_around(self, content: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean = tf.cast(content, self.dtype)
        log_variance = tf.clip_by_value(self.log_variance(mean), -20, 10)
        sample = mean + tf.exp(log_variance / 2) * tf.cast(self.noise.normal(tf.shape(mean)), self.dtype)
        return vdn_losses.gaussian_kl(mean, log_variance), sample

    def _content_to_draw(self, images: tf.Tensor, content: tf.Tensor) -> tf.Tensor:
        if self.settings.content == "shared":
            # It comes from the perturbed image, so the generator learns to undo `perturb` too.
            return content
        if self.settings.content == "negated":
            # Light and dark are then no use to the generator unless it takes them from the style.
            with self.sandbox("negated"):
                content = self.encode_content(self.negate(images, training=True), training=True)
        elif self.settings.content == "plain":
            content = self._content_by_fixed_encoder(images)
        return tf.stop_gradient(content)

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
        if self.settings.reconstruction == "perceptual":
            own, other = (tf.cast(self.perceptual(each, training=False), self.dtype) for each in (images, rebuilt))
            return tf.reduce_mean(tf.abs(own - other))
        errors = (images - rebuilt) / 127.5
        if self.settings.reconstruction == "rms":
            return vdn_losses.root_mean_square(errors)
        return tf.reduce_mean(tf.abs(errors))

    def create_networks(self) -> None:
        settings, size, num_domains = self.settings, self.classifier.image_size, self.num_domains or 0
        self.split = self._choose_split()
        content_shape = self.classifier.feature_shapes[self.split]
        channels = content_shape[-1]
        if settings.regularizer != "none":
            warn_if_frozen(self.classifier, self.split, "VDN's regularizer")
        if settings.regularizer == "adversarial":
            self.content_critic = (light if settings.networks == "light" else paper).content_critic(
                channels, num_domains
            )
        elif settings.regularizer == "reparameterized":
            # Noise of unit variance would drown a new network's codes, and the task would never start to learn.
            faint = keras.initializers.Constant(-8)
            self.log_variance = keras.layers.Conv2D(
                channels, 1, kernel_initializer="zeros", bias_initializer=faint, dtype=self.dtype
            )
            self.log_variance.build((None, *content_shape))
        if not settings.posterior:
            return
        design = {"paper": paper, "light": light}.get(settings.networks, compact)
        generator = compact.guided_generator if settings.networks == "guided" else design.generator
        width = settings.generator_width or channels + settings.style_size
        self.style_encoder = design.style_encoder(size, settings.style_size, settings.style_width)
        self.generator = generator(size, content_shape, settings.style_size, width)
        self.image_critic = design.image_critic(size, num_domains, settings.critic_width)
        if settings.content == "negated":
            self.negate = NegateChannels()
        if settings.reconstruction == "perceptual":
            self.perceptual = self.classifier.frozen_copy_up_to(self.split)

    def _choose_split(self) -> str:
        """The setting, or else the deepest early stage whose stride is at most 8, or for the light G, 4."""
        if self.settings.split != "auto":
            return early_stages(self.classifier, [self.settings.split])[0]
        stages, shapes = early_stages(self.classifier), self.classifier.feature_shapes
        stride = 4 if self.settings.networks == "light" else 8
        fine = [name for name in stages if shapes[name][0] >= self.classifier.image_size[0] // stride]
        return fine[-1] if fine else stages[0]

    def auxiliary_groups(self) -> dict[str, tuple[Callable[[], keras.Optimizer], list[keras.Variable]]]:
        def weights_of(*names: str) -> list[keras.Variable]:
            networks = [getattr(self, name) for name in names if hasattr(self, name)]
            return [weight for network in networks for weight in network.trainable_weights]

        for_generator, for_critic = _OPTIMIZERS[self.settings.networks]
        return {
            "generator": (for_generator, weights_of("style_encoder", "generator", "log_variance")),
            "critic": (for_critic, weights_of("image_critic", "content_critic")),
        }
