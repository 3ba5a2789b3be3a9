"""Deep CORAL (Sun and Saenko, 2016), in DomainBed's form: match the domains' feature means and covariances."""

import tensorflow as tf

from dgtf.methods.catalogue import register_method
from dgtf.settings.baselines import CORALSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.checks import feature_maps, warn_if_frozen
from dgtf.stepping.method import Losses, Method


@register_method("coral")
class CORAL(Method):
    """Matches the domains' feature means and covariances (Sun and Saenko, 2016).

    The features are the last map, or sequence of tokens, averaged over its positions.
    """

    Settings = CORALSettings

    def create_networks(self) -> None:
        self.stage = feature_maps(self.classifier, or_tokens=True)[-1]
        warn_if_frozen(self.classifier, self.stage, "CORAL's penalty")

    def compute_losses(self, batch: Batch) -> Losses:
        maps = self.classifier.up_to(self.stage, self.perturbed(batch.images), training=True)
        logits = self.classifier.after(self.stage, maps, training=True)
        members = tf.one_hot(batch.domains, self.num_domains, axis=0, dtype=self.dtype)
        positions = list(range(1, maps.shape.rank - 1))
        distance = mean_distance(tf.reduce_mean(tf.cast(maps, self.dtype), positions), members)
        return Losses({"task": self.task_loss(batch, logits), "coral": self.settings.weight * distance}, logits)


def mean_distance(features: tf.Tensor, members: tf.Tensor) -> tf.Tensor:
    """Over the pairs of domains that have two samples or more. `members` is domains by samples."""
    counts = tf.reduce_sum(members, 1, keepdims=True)
    means = members @ features / tf.maximum(counts, 1)
    centred = features - tf.matmul(members, means, transpose_a=True)
    # Inner products of covariances, from those of samples: hundreds of domains' matrices would not fit in memory.
    shares = members / tf.maximum(counts - 1, 1)
    products = shares @ tf.square(tf.matmul(centred, centred, transpose_b=True)) @ tf.transpose(shares)
    width, means = features.shape[1], means - tf.reduce_mean(features, 0)
    distances = _squared_distances(tf.matmul(means, means, transpose_b=True)) / width
    distances += _squared_distances(products) / width**2
    present = tf.cast(counts > 1, features.dtype)
    pairs = present * tf.transpose(present) * (1 - tf.eye(members.shape[0], dtype=features.dtype))
    return tf.math.divide_no_nan(tf.reduce_sum(pairs * distances), tf.reduce_sum(pairs))


def _squared_distances(products: tf.Tensor) -> tf.Tensor:
    lengths = tf.linalg.diag_part(products)
    return lengths + lengths[:, None] - 2 * products
