"""MixStyle's layer (Zhou et al., 2021)."""

from typing import Any

import keras
import tensorflow as tf

from dgtf.augment.base import Augmentation
from dgtf.augment.noise import batch_size


@keras.saving.register_keras_serializable("dgtf")
class StyleMix(Augmentation):
    """Blends each sample's channel means and deviations with another's, in a share of the batches."""

    def __init__(self, probability: float = 0.5, alpha: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.probability, self.alpha = probability, alpha

    def statistics(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        positions = list(range(1, features.shape.rank - 1))
        mean, variance = tf.nn.moments(tf.stop_gradient(features), positions, keepdims=True)
        return mean, tf.sqrt(variance + 1e-6)

    def vary(self, features: tf.Tensor) -> tf.Tensor:
        mean, deviation = self.statistics(features)
        partners = self.noise.partners(features)
        share = self.noise.beta(self.alpha, [batch_size(features)] + [1] * (features.shape.rank - 1))
        share = tf.cast(tf.where(self.noise.uniform() < self.probability, share, 0.0), features.dtype)
        mixed_mean = mean + share * (tf.gather(mean, partners) - mean)
        gain = 1 + share * (tf.gather(deviation, partners) / deviation - 1)
        return features * gain + (mixed_mean - mean * gain)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "probability": self.probability, "alpha": self.alpha}
