"""What methods share that play against a judge of domains."""

from typing import Any

import keras
import tensorflow as tf

from dgtf.stepping.batch import Batch
from dgtf.stepping.method import Method


class DomainGame(Method):
    """Its `critic` gives a logit for each domain. All players descend one sum, and each meets only its own terms."""

    critic: keras.Model

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        batch = self.start_step(data)
        with self.recording() as tape:
            losses = self.compute_losses(batch)
            loss = losses.total + self.weight_penalty()
        self.descend(tape, loss, "classifier", *self.auxiliary_groups())
        return self.finish_step(batch, loss, losses)

    def critic_loss(self, batch: Batch, inputs: tf.Tensor) -> tf.Tensor:
        """The critic's cross-entropy, of which only it learns."""
        return self._cross_entropy(batch, tf.stop_gradient(inputs))

    def fooling_loss(self, batch: Batch, inputs: tf.Tensor) -> tf.Tensor:
        """The negative of that, of which only what made `inputs` learns."""
        with self.sandbox("fooling", [(weight, tf.stop_gradient(weight.value)) for weight in self.critic.weights]):
            return -self._cross_entropy(batch, inputs)

    def _cross_entropy(self, batch: Batch, inputs: tf.Tensor) -> tf.Tensor:
        logs = tf.nn.log_softmax(tf.cast(self.critic(inputs), self.dtype))
        return -tf.reduce_mean(tf.reduce_sum(tf.one_hot(batch.domains, self.num_domains, dtype=self.dtype) * logs, 1))
