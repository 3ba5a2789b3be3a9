"""Grad-CAM (Selvaraju et al., 2017): where in an image a classifier found the evidence for a class."""

import numpy as np
import tensorflow as tf

from dgtf.networks.classifier import Classifier

_COARSEST = 4  # A map of fewer cells a side says too little about where.


def grad_cam(classifier: Classifier, images: np.ndarray, classes: np.ndarray) -> np.ndarray | None:
    """A coarse map from 0 to 1 for each image and its class. None if no stage of the classifier gives a feature map.

    A transformer's tokens would not do: each has seen the whole image, so their map is speckle.
    """
    if (stage := _stage(classifier)) is None:
        return None
    features = classifier.up_to(stage, images)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(features)
        logits = classifier.after(stage, features)
        # What raises every logit alike is evidence for no class.
        scores = tf.gather(logits, classes, batch_dims=1) - tf.reduce_mean(logits, axis=1)
    gradients = tape.gradient(scores, features, unconnected_gradients="zero")
    maps, slopes = np.asarray(features, np.float32), np.asarray(gradients, np.float32)
    evidence = np.einsum("nhwc,nc->nhw", maps, slopes.mean(axis=(1, 2))).clip(min=0)
    return evidence / np.maximum(evidence.max(axis=(1, 2), keepdims=True), np.finfo(np.float32).tiny)


def _stage(classifier: Classifier) -> str | None:
    """The last with a map that is fine enough, or else the first with any."""
    maps = {name: shape for name, shape in classifier.feature_shapes.items() if len(shape) == 3}
    fine = [name for name, shape in maps.items() if min(shape[:2]) >= _COARSEST]
    return fine[-1] if fine else next(iter(maps), None)
