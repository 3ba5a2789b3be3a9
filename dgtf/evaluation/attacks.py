"""The fast gradient sign method (Goodfellow et al., 2015), as AugLearn's Figure 4 uses it."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from dgtf.networks.classifier import Classifier

_BATCH = 32


def fgsm_success(classifier: Classifier, images: np.ndarray, labels: np.ndarray, sizes: Sequence[float]) -> np.ndarray:
    """For each step size in grey levels, the share of correctly classified images that one step flips."""

    @tf.function(autograph=False, reduce_retracing=True)
    def are_correct(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(images)
            # In float32 a confident image's loss rounds to zero, and has no gradient to follow.
            logits = tf.cast(classifier(images), tf.float64)
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        uphill = tf.sign(tape.gradient(loss, images))
        attacked = [classifier(tf.clip_by_value(images + size * uphill, 0, 255)) for size in sizes]
        return tf.stack([tf.argmax(each, axis=1) == labels for each in (logits, *attacked)], axis=1)

    starts = range(0, len(images), _BATCH)
    batches = (
        (tf.cast(images[at : at + _BATCH], tf.float32), tf.cast(labels[at : at + _BATCH], tf.int64)) for at in starts
    )
    correct = np.concatenate([are_correct(*batch) for batch in batches])
    return (~correct[correct[:, 0], 1:]).sum(axis=0) / max(correct[:, 0].sum(), 1)
