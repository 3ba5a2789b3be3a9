"""Adapts, and then decides whether the result may replace the model."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import entropy

from dgtf.data.batches import Examples
from dgtf.text import percent
from dgtf.training.adaptation.fitting import Fitter
from dgtf.training.adaptation.images import FOLDS, sample, units

_CHECKED_IMAGES = 300
_LARGEST_LOSS = 0.1
_LARGEST_BLUR = 0.05  # In nats.


@dataclass(frozen=True)
class Verdict:
    """`refusal` says why the model stays as it was. The scores are cross-validated, on the site's labelled images."""

    refusal: str | None = None
    before: float | None = None
    after: float | None = None


def without_labels(fitter: Fitter, site: Examples, validation: Examples) -> Verdict:
    """With no labels at the site, two kinds of harm can still be seen: vaguer answers, and forgetting the task."""
    checked = sample(validation, _CHECKED_IMAGES)

    def accuracy() -> float:
        return float(np.mean(fitter.probabilities(checked).argmax(axis=1) == checked.labels))

    is_trained = not fitter.method.has_statistics  # New statistics are meant to suit the sources less.
    known, before = accuracy() if is_trained else 0, information(fitter.probabilities(site))
    fitter.fit(site)
    if not information(fitter.probabilities(site)) > before - _LARGEST_BLUR:
        return Verdict("its answers would tell the images apart less clearly")
    if is_trained and (left := accuracy()) < known - max(_LARGEST_LOSS, 1.5 / len(checked.labels)):
        return Verdict(f"its accuracy on the sources would fall from {percent(known)} to {percent(left)}")
    return Verdict()


def with_labels(fitter: Fitter, site: Examples, metric: str) -> Verdict:
    before, after, folds = fitter.probabilities(site).argmax(axis=1), np.zeros(len(site), int), deal(site)
    for fold in range(FOLDS):
        fitter.fit(site[folds != fold])
        after[folds == fold] = fitter.probabilities(site[folds == fold]).argmax(axis=1)
    strata = site.labels if metric == "balanced_accuracy" else np.zeros(len(site))
    old, new = (
        float(np.mean([np.mean((answers == site.labels)[strata == each]) for each in set(strata)]))
        for answers in (before, after)
    )
    if new < old:
        return Verdict("it would do worse on the site's labelled images", old, new)
    fitter.fit(site)
    return Verdict(None, old, new)


def deal(site: Examples) -> np.ndarray:
    """Each image's fold. Whole groups are dealt in turn, class by class, so that folds are alike and none is empty."""
    _, first, unit_of = np.unique(units(site.index), return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(site.labels[first], kind="stable")) % FOLDS)[unit_of]


def information(probabilities: np.ndarray) -> float:
    """Between images and answers. It is low if the answers are unsure, and also if they are all one class."""
    return float(entropy(probabilities.mean(axis=0)) - entropy(probabilities, axis=1).mean())
