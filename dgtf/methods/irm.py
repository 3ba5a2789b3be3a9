"""Invariant risk minimisation (Arjovsky et al., 2019): no domain should gain by rescaling the logits."""

from typing import Any

import keras
import tensorflow as tf

from dgtf.augment.noise import batch_size
from dgtf.errors import InputError
from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import IRMSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.descent import only_if
from dgtf.stepping.method import Losses, Method

_DOMAINBED_RISE = 500  # Steps, however long the run: a network that has not yet learned meets the penalty by guessing.


@register_method("irm")
class IRM(Method):
    """Penalises each domain's slope in the scale of the logits (IRMv1; Arjovsky et al., 2019).

    The squared slope is estimated without bias, as the product of its two halves' slopes. As in DomainBed, the weight
    rises from 1 to 100 after 500 steps, and Adam then starts anew.
    """

    Settings = IRMSettings

    @property
    def rise_step(self) -> int:
        if (share := self.settings.weight_from) == "auto":
            return _DOMAINBED_RISE
        if share and self.total_steps is None:
            raise InputError("IRM's weight_from is a fraction of training: pass total_steps too.")
        return round(share * (self.total_steps or 0))

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        adam: Any = getattr(self.optimizer, "inner_optimizer", self.optimizer)

        def start_anew() -> None:  # Its moments are those of gradients of another size.
            for variable in adam.variables:
                if variable.name != "learning_rate":
                    variable.assign(tf.zeros_like(variable))

        if self.rise_step and isinstance(adam, keras.optimizers.Adam):
            only_if(tf.equal(self.step, self.rise_step), start_anew)
        return super().train_step(data)

    def compute_losses(self, batch: Batch) -> Losses:
        logits = self.classifier(self.perturbed(batch.images), training=True)
        scales = tf.ones([batch_size(logits), 1], logits.dtype)
        with tf.GradientTape() as tape:
            tape.watch(scales)
            loss = self.task_loss(batch, logits * scales)
        slopes = tape.gradient(loss, scales) * tf.cast(batch_size(logits), self.dtype)

        members = tf.one_hot(batch.domains, self.num_domains, dtype=self.dtype)
        odd = members * (tf.cumsum(members) % 2)
        first, second = (
            tf.math.divide_no_nan(tf.reduce_sum(half * slopes, 0), tf.reduce_sum(half, 0))
            for half in (odd, members - odd)
        )
        penalty = tf.reduce_sum(first * second) / tf.reduce_sum(tf.reduce_max(members, 0))
        weight = tf.cast(tf.where(self.step < self.rise_step, 1.0, self.settings.weight), self.dtype)
        scale = tf.maximum(weight, 1)  # As in the paper's code: it keeps the gradient's size in range.
        return Losses({"task": loss / scale, "penalty": penalty * weight / scale}, logits)
