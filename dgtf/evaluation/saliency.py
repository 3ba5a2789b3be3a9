"""Grad-CAM (Selvaraju et al., 2017): where in an image a classifier found the evidence for a class."""

import math

import numpy as np
import tensorflow as tf

from dgtf.networks.classifier import Classifier

_COARSEST = 4  # A map of fewer cells a side says too little about where.
_MOST_EXTRA_TOKENS = 8  # The class token and any registers, which come before the patches.


def grad_cam(classifier: Classifier, images: np.ndarray, classes: np.ndarray) -> np.ndarray | None:
    """A coarse map from 0 to 1 for each image and its class. None if no stage of the classifier has places.

    The places are a late stage's cells or, in a transformer, its patch tokens.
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
    if maps.ndim == 3:
        if (grid := _patch_grid(maps.shape[1], classifier.image_size)) is None:
            return None
        maps, slopes = (each[:, -math.prod(grid) :].reshape(len(images), *grid, -1) for each in (maps, slopes))
    evidence = np.einsum("nhwc,nc->nhw", maps, slopes.mean(axis=(1, 2))).clip(min=0)
    return evidence / np.maximum(evidence.max(axis=(1, 2), keepdims=True), np.finfo(np.float32).tiny)


def _stage(classifier: Classifier) -> str | None:
    """The last with tokens or a map that is fine enough, or else the first with any map."""
    placed = {name: shape for name, shape in classifier.feature_shapes.items() if len(shape) in (2, 3)}
    fine = [name for name, shape in placed.items() if len(shape) == 2 or min(shape[:2]) >= _COARSEST]
    return fine[-1] if fine else next(iter(placed), None)


def _patch_grid(tokens: int, size: tuple[int, int]) -> tuple[int, int] | None:
    """The rows and columns of square patches that leave the fewest tokens over."""
    grids = ((size[0] // side, size[1] // side) for side in range(1, min(size) + 1))
    return next((grid for grid in grids if 0 <= tokens - math.prod(grid) <= _MOST_EXTRA_TOKENS), None)
