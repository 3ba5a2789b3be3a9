"""Adapts, and then decides whether the result may replace the model."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import entropy

from dgtf.data.batches import Examples
from dgtf.text import percent
from dgtf.training.adaptation.fitting import Fitter
from dgtf.training.adaptation.images import FOLDS, sample, units

_CHECKED_IMAGES = 300
_LARGEST_LOSS = 0.15
_SMALLEST_VARIETY = 0.7


@dataclass(frozen=True)
class Verdict:
    """`refusal` says why the model stays as it was. The scores are cross-validated, on the site's labelled images."""

    refusal: str | None = None
    before: float | None = None
    after: float | None = None


def without_labels(fitter: Fitter, site: Examples, validation: Examples) -> Verdict:
    """With no labels at the site, only two kinds of harm can be seen: forgetting the task, and losing classes."""
    checked = sample(validation, _CHECKED_IMAGES)

    def signs() -> tuple[float, float]:
        """Each with the batch-norm statistics of its own images."""
        fitter.match_statistics(fitter.sources)
        known = np.mean(fitter.answers(checked) == checked.labels)
        fitter.match_statistics(site)
        return float(known), variety(fitter.answers(site))

    known_before, variety_before = signs()
    fitter.fit_unlabelled(site)
    known, variety_after = signs()
    if known < known_before - _LARGEST_LOSS:
        return Verdict(f"its accuracy on the sources would fall from {percent(known_before)} to {percent(known)}")
    if variety_after < _SMALLEST_VARIETY * variety_before:
        return Verdict(f"its answers would narrow from about {variety_before:.1f} classes to {variety_after:.1f}")
    return Verdict()


def with_labels(fitter: Fitter, site: Examples, metric: str) -> Verdict:
    before, after, folds = fitter.answers(site), np.zeros(len(site), int), deal(site)
    for fold in range(FOLDS):
        fitter.fit_labelled(site[folds != fold])
        after[folds == fold] = fitter.answers(site[folds == fold])
    strata = site.labels if metric == "balanced_accuracy" else np.zeros(len(site))
    old, new = (
        float(np.mean([np.mean((answers == site.labels)[strata == each]) for each in set(strata)]))
        for answers in (before, after)
    )
    if new < old:
        return Verdict("it would do worse on the site's labelled images", old, new)
    fitter.fit_labelled(site)
    return Verdict(None, old, new)


def deal(site: Examples) -> np.ndarray:
    """Each image's fold. Whole groups are dealt in turn, class by class, so that folds are alike and none is empty."""
    _, first, unit_of = np.unique(units(site.index), return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(site.labels[first], kind="stable")) % FOLDS)[unit_of]


def variety(answers: np.ndarray) -> float:
    """How many equally common classes would be as varied as these."""
    return float(np.exp(entropy(np.bincount(answers))))
