"""Logistic regression for the last layer, on a site's few labelled images and the sources' many."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from dgtf.evaluation.outputs import Outputs
from dgtf.evaluation.sources import Sources
from dgtf.sites.last_layer import Correction

_FREEDOM = 700.0  # The inverse of the penalty, beside the mean loss, for embeddings of unit spread.
_ANCHOR = 0.2  # The share of the old logits that the fit starts from. They hold what all the training images taught.
_WRONG_ENOUGH = 0.2  # From this share of mistakes on, the fit replaces the old layer. Below, the two are blended.


def refit(
    sources: Sources, temperature: float, site: Outputs, labels: np.ndarray, weights: np.ndarray, classes: int
) -> Correction:
    """`classes` counts those that the run lacks too, which follow its own. The new logits need no temperature."""
    known = sources.outputs.logits.shape[1]
    old = np.eye(known, classes) - np.outer(np.full(known, 1 / known), np.arange(classes) < known)
    old /= temperature  # So a new class starts from the mean of the others' logits.
    mistakes = np.average(site.logits.argmax(axis=1) != labels, weights=weights)
    blend = 1.0 if classes > known else min(mistakes / _WRONG_ENOUGH, 1.0)

    centre, spread = sources.outputs.embedding.mean(axis=0), np.sqrt(sources.outputs.embedding.var(axis=0).sum()) or 1.0
    theirs, ours = (
        np.hstack([(each.embedding - centre) / spread, _ANCHOR * each.logits @ old]) for each in (sources.outputs, site)
    )
    theirs += _offset(theirs, sources.labels, ours, labels, weights)
    features, start = np.hsplit(np.vstack([theirs, ours]), [len(centre)])
    # The classes weigh the same, and within one the site weighs as much as all the sources.
    shares = np.r_[1 / np.bincount(sources.labels)[sources.labels], weights / np.bincount(labels, weights)[labels]]
    both = np.r_[sources.labels, labels]
    kernel, bias = _regression(features, start, both, shares / np.bincount(both, shares)[both])
    kernel /= spread
    return Correction((1 - blend + blend * _ANCHOR) * old, blend * kernel, blend * (bias - centre @ kernel))


def _offset(
    theirs: np.ndarray, their_labels: np.ndarray, ours: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> np.ndarray | float:
    """From source images to the site's of the same classes.

    Unless the sources are moved by it, the fit takes the site's look for a sign of the classes that have labels.
    """
    gaps, counts = [], []
    for label in np.intersect1d(labels, their_labels):
        own = labels == label
        gaps.append(np.average(ours[own], axis=0, weights=weights[own]) - theirs[their_labels == label].mean(axis=0))
        counts.append(own.sum())
    return np.average(gaps, axis=0, weights=counts) if gaps else 0.0


def _regression(
    features: np.ndarray, start: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and the bias to add to the logits `start`. scikit-learn takes no such offset."""
    inputs = np.hstack([features, np.ones((len(features), 1))]).astype(np.float32)
    shape, wanted, weights = (inputs.shape[1], start.shape[1]), np.eye(start.shape[1])[labels], weights / weights.sum()

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(start + inputs @ flat.reshape(shape).astype(np.float32), axis=1)
        gradient = inputs.T @ (weights[:, None] * (np.exp(logs) - wanted)).astype(np.float32)
        return flat @ flat / (2 * _FREEDOM) - weights @ (wanted * logs).sum(axis=1), gradient.ravel() + flat / _FREEDOM

    options = {"maxiter": 200, "ftol": 1e-6}
    fitted = minimize(loss_and_gradient, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options=options)
    return fitted.x.reshape(shape)[:-1], fitted.x.reshape(shape)[-1]
