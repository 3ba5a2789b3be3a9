"""Fits the last layer before fine-tuning begins (Kumar et al., 2022).

A random last layer's first gradients distort pretrained features, and most of all those that other domains need.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dgtf.errors import InputError
from dgtf.keras_internals import layer_calls
from dgtf.networks.classifier import Classifier

# The inverse of the penalty, for features of unit spread. It leaves the probe unsure, so fine-tuning has work to do.
_FREEDOM = 10.0


def last_layer(classifier: Classifier) -> tuple[keras.layers.Dense, Callable[[tf.Tensor], tf.Tensor]]:
    """The layer that gives the logits, and the function from the input of the last stage to that layer's."""
    head = classifier.stages[-1]
    calls = layer_calls(head)
    layer: Any = calls[-1].operation if calls else None
    if not (type(layer) is keras.layers.Dense and layer.use_bias and layer.activation is keras.activations.linear):
        raise InputError(
            "A probe needs a classifier that ends in a plain Dense layer. Leave out train.probe_images and probe_only."
        )
    return layer, keras.Model(head.inputs[0], calls[-1].input_tensors[0])


def fit_last_layer(
    layer: keras.layers.Dense, features: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> None:
    """Logistic regression. A class that `labels` lacks starts as likely as one on which the features say nothing."""
    from sklearn.linear_model import LogisticRegression

    kernel, bias = np.zeros(layer.kernel.shape), np.zeros(layer.bias.shape)
    centre, spread = features.mean(axis=0), np.sqrt(features.var(axis=0).sum())
    if len(set(labels)) > 1 and spread > 0:
        fitted = LogisticRegression(C=_FREEDOM, max_iter=1000).fit((features - centre) / spread, labels, weights)
        # With two classes, scikit-learn gives only the difference of their logits.
        shares = np.array([-0.5, 0.5]) if len(fitted.classes_) == 2 else 1.0
        kernel[:, fitted.classes_] = shares * fitted.coef_.T / spread
        bias[fitted.classes_] = shares * fitted.intercept_
    layer.set_weights([kernel, bias - centre @ kernel])


def weights_as_in_batches(domains: np.ndarray, labels: np.ndarray, *, balance_classes: bool) -> np.ndarray:
    """Each domain weighs the same, and with `balance_classes` each class within it. Their mean is 1."""
    numbers = np.unique(domains, return_inverse=True)[1]
    cells = np.unique([numbers, labels * balance_classes], axis=1, return_inverse=True)[1]
    weights = 1 / np.bincount(cells)[cells]
    weights /= np.bincount(numbers, weights)[numbers]
    return weights / weights.mean()
