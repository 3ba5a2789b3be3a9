"""MLDG (Li et al., 2018): a step on some domains should also help a held-out one."""

import tensorflow as tf

from dgtf.augment.noise import batch_size
from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import MLDGSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.method import Losses, Method


@register_method("mldg")
class MLDG(Method):
    """Adds a held-out domain's loss after a look-ahead step on the others (Li et al., 2018).

    The look-ahead is a plain gradient step that is not itself differentiated, as in the authors' code with
    `stop_gradient`. DomainBed's looks ahead by Adam.
    """

    Settings = MLDGSettings

    def compute_losses(self, batch: Batch) -> Losses:
        images, weights = self.perturbed(batch.images), self.classifier.trainable_weights
        is_held_out = batch.domains == tf.gather(batch.domains, self.noise.below(batch_size(images)))
        with tf.GradientTape() as tape:
            logits = self.classifier(images, training=True)
            loss = self.task_loss(batch.only(~is_held_out), logits)
        gradients = tape.gradient(loss, [weight.value for weight in weights], unconnected_gradients="zero")
        ahead = [
            (weight, weight - self.settings.inner_rate * tf.stop_gradient(gradient))
            for weight, gradient in zip(weights, gradients, strict=True)
        ]
        with self.sandbox("ahead", ahead):
            held_out_loss = self.task_loss(batch.only(is_held_out), self.classifier(images, training=True))
        return Losses({"task": loss, "held_out": self.settings.weight * held_out_loss}, logits)
