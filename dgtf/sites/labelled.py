"""Adapting with a few labels, and what those labels say of the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dgtf import progress
from dgtf.data.batches import Examples
from dgtf.evaluation import intervals
from dgtf.evaluation.intervals import Interval, units_of
from dgtf.evaluation.outputs import Outputs
from dgtf.sites.last_layer import Correction
from dgtf.sites.refitting import refit
from dgtf.sites.sampling import weights_of
from dgtf.sites.unlabelled import Change, Origin, undone, without_labels

FEWEST_UNITS = 3
_FOLDS = 10


@dataclass(frozen=True)
class Estimate:
    """From the labelled images. Each one's `logits` are from a fit that left it out, with all of its group."""

    before: Interval
    after: Interval
    gain: Interval
    labels: np.ndarray
    weights: np.ndarray
    logits: np.ndarray


def with_labels(
    origin: Origin, site: Examples, outputs: Outputs, *, blank_rows: int, classes: int, metric: str
) -> tuple[Change, Estimate | None]:
    """Those of `site` whose label is -1 are a random sample of the site's `blank_rows` unlabelled images."""
    is_labelled, guesses = site.labels >= 0, outputs.logits.argmax(axis=1)
    labels, groups = site.labels[is_labelled], site.index.groups[is_labelled]
    if len(set(labels)) == 1:
        return Change(outputs, "they are all of one class, which a model could always answer and never be wrong"), None
    weights = weights_of(guesses[is_labelled], guesses[~is_labelled], blank_rows)
    # A transformer's step would only move the bias, which the fit does better.
    first = without_labels(origin, site, outputs) if origin.statistics else Change(outputs)
    given = first.outputs[is_labelled]

    def fit(rows: np.ndarray) -> Correction:
        return refit(origin.sources, origin.temperature, given[rows], labels[rows], weights[rows], classes)

    logits = cross_validated(fit, given, deal(labels, groups), classes)
    before, after = ((answers == labels).astype(float) for answers in (guesses[is_labelled], logits.argmax(axis=1)))
    design = groups, intervals.strata_of(metric, labels), weights
    scores = intervals.accuracy(before, *design), intervals.accuracy(after, *design)
    estimate = Estimate(*scores, intervals.difference(after - before, *design), labels, weights, logits)
    if estimate.gain.high < 0:
        return undone(origin, outputs, "it would do clearly worse on them"), estimate
    correction = fit(np.arange(len(labels)))
    return replace(first, outputs=correction(first.outputs), refusal=None, correction=correction), estimate


def cross_validated(
    fit: Callable[[np.ndarray], Correction], outputs: Outputs, folds: np.ndarray, classes: int
) -> np.ndarray:
    logits = np.zeros((len(folds), classes), np.float32)
    with progress.task("Cross-validating", folds.max() + 1) as advance:
        for fold in range(folds.max() + 1):
            logits[folds == fold] = fit(folds != fold)(outputs[folds == fold]).logits
            advance(1)
    return logits


def deal(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each image's fold. Whole groups are dealt in turn, class by class, so that folds are alike and none is empty."""
    _, first, unit_of = np.unique(units_of(groups), return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(labels[first], kind="stable")) % _FOLDS)[unit_of]
