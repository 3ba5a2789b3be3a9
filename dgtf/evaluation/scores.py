"""Accuracy and calibration, from labels and probabilities. A label of -1 is a class that the model lacks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

MEASURES = ("accuracy", "balanced_accuracy", "calibration_error")
NO_SCORES: dict[str, Any] = {"images": 0, **dict.fromkeys(MEASURES), "recall": {}}
_BINS = 15
_TEMPERATURES = (0.25, 10.0)  # Bounded: a validation set with no mistakes would ask for zero.


def score(
    labels: np.ndarray, probabilities: np.ndarray, classes: Sequence[str], weights: np.ndarray | None = None
) -> dict[str, Any]:
    """`weights` say how many images each one stands for."""
    weights = np.ones(len(labels)) if weights is None else weights
    labels, probabilities, weights = (column[labels >= 0] for column in (labels, probabilities, weights))
    if not len(labels):
        return deepcopy(NO_SCORES)
    correct = probabilities.argmax(axis=1) == labels
    recall = {
        classes[label]: float(np.average(correct[labels == label], weights=weights[labels == label]))
        for label in np.unique(labels)
    }
    return {
        "images": len(labels),
        "accuracy": float(np.average(correct, weights=weights)),
        "balanced_accuracy": float(np.mean(list(recall.values()))),
        "calibration_error": calibration_error(probabilities.max(axis=1), correct, weights),
        "recall": recall,
    }


def score_by_domain(
    labels: np.ndarray,
    probabilities: np.ndarray,
    domains: np.ndarray,
    classes: Sequence[str],
    weights: np.ndarray | None = None,
) -> dict[str, dict[str, Any]]:
    weights = np.ones(len(labels)) if weights is None else weights
    members = {name: domains == name for name in sorted(set(domains))}
    return {name: score(labels[own], probabilities[own], classes, weights[own]) for name, own in members.items()}


def mean_scores(domains: Iterable[dict[str, Any]]) -> dict[str, float | None]:
    """Each measure's mean over the domains that have it."""
    scored = [scores for scores in domains if scores["images"]]
    return {name: float(np.mean([scores[name] for scores in scored])) if scored else None for name in MEASURES}


def unknown_classes(labels: np.ndarray, names: np.ndarray) -> dict[str, int]:
    return dict(Counter(names[labels < 0]))


def calibration_error(confidence: np.ndarray, correct: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The expected gap between confidence and accuracy, over 15 bins of equal width (Guo et al., 2017)."""
    weights = np.ones(len(correct)) if weights is None else weights
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, weights * (confidence - correct))).sum() / weights.sum())


def fit_temperature(labels: np.ndarray, logits: np.ndarray) -> float:
    """The divisor of the logits under which the labels are most likely.

    Each label is doubted by 1 / (count + 2), as in Platt's scaling: a few right answers do not justify certainty.
    """
    labels, logits = labels[labels >= 0], logits[labels >= 0].astype(float)
    doubt, is_label = 1 / (len(labels) + 2), labels[:, None] == np.arange(logits.shape[1])
    wanted = np.where(is_label, 1 - doubt, doubt / (logits.shape[1] - 1))

    def surprise(temperature: float) -> float:
        return -(wanted * log_softmax(logits / temperature, axis=1)).sum(axis=1).mean()

    return float(minimize_scalar(surprise, bounds=_TEMPERATURES).x)
