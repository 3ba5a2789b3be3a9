"""The operating point: how sure a model must be, for its answers to be as accurate as is wanted."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import numpy as np

from dgtf.errors import InputError
from dgtf.text import percent

USUAL_AIM = 0.95
AIMS = np.arange(500, 1000) / 1000
# Ten times as far, in squared distance, as the strangest hundredth of the known images. No threshold was tried on such.
_OUTLANDISH = 1e-3
_ROUNDING = 1e-5  # A threshold keeps clear of an image's own confidence, which an export rounds otherwise.
_BASES = {
    "validation": ("{:,} validation images", ", and holds only for images like theirs"),
    "site": ("{:,} labelled images of the site", ", cross-validated"),
    "unlabelled": ("{:,} validation images and the site's unlabelled ones", ", so it is not known to hold there"),
}


@dataclass(frozen=True)
class OperatingPoint:
    """Answers with a confidence of `threshold` or more were right `accuracy` of the time.

    Attributes:
        accuracy: The aim.
        threshold: None if the aim is out of reach.
        answered: The share of the images that reached it.
        best: The highest aim within reach, or None if not even half is.
        images: How many images it was set on.
        basis: Which those were: "validation", the labelled ones of a "site", or validation for an "unlabelled" site.
    """

    accuracy: float
    threshold: float | None
    answered: float
    best: float | None
    images: int
    basis: str

    def withholds(self, probabilities: Any, familiarity: Any = None, xp: ModuleType = np) -> Any:
        """Which images get no label. A SavedModel runs this too, with its own `xp`."""
        return assurance(probabilities, familiarity, xp) < np.float32(
            np.inf if self.threshold is None else self.threshold
        )

    @property
    def summary(self) -> str:
        aim, evidence = f"{percent(self.accuracy)} accuracy", _BASES[self.basis][0].format(self.images)
        if self.threshold is None:
            support = f"at most {percent(self.best)}" if self.best else "not even 50%"
            return f"{aim} is out of reach, so no image is answered: {evidence} support {support}."
        return (
            f"For {aim}, an answer needs a confidence of {self.threshold:.3f}, which {percent(self.answered)} of the "
            f"images reach. It was set on {evidence}{_BASES[self.basis][1]}."
        )


@dataclass(frozen=True)
class Thresholds:
    """For each of `AIMS`, the least confidence, which is infinite if there is none, and the share that reaches it."""

    confidences: np.ndarray
    answered: np.ndarray
    images: np.ndarray
    basis: np.ndarray

    @classmethod
    def fit(cls, confidence: np.ndarray, correct: np.ndarray, basis: str, weights: np.ndarray | None = None) -> Self:
        """The lowest threshold that meets each aim though the next image be wrong (Angelopoulos et al., 2024).

        So 95% takes at least 19 images, and a few lucky ones set nothing.
        """
        weights = np.ones(len(correct)) if weights is None else weights / weights.mean()
        negated, levels = np.unique(-confidence, return_inverse=True)
        counts, hits = (np.cumsum(np.bincount(levels, each)) for each in (weights, weights * correct))
        best_onwards = np.maximum.accumulate((hits / (counts + 1))[::-1])[::-1]
        reached = np.searchsorted(-best_onwards, 1e-9 - AIMS, side="right")
        return cls(
            np.r_[np.inf, -negated.astype(float) - _ROUNDING][reached],
            np.r_[0, counts / len(correct)][reached],
            np.array(len(correct)),
            np.array(basis),
        )

    def no_readier(self, before: np.ndarray, after: np.ndarray) -> Self:
        """For a model that was adapted without labels: nothing shows that it may answer more of the site than it did.

        `before` and `after` are the `assurance` of the site's images.
        """
        allowed = (before >= self.confidences[:, None]).sum(axis=1)
        just_too_many = np.r_[np.sort(after)[::-1].astype(float), 0][allowed]
        confidences = np.maximum(self.confidences, just_too_many + _ROUNDING)
        answered = (after >= confidences[:, None]).mean(axis=1)
        return type(self)(np.where(answered > 0, confidences, np.inf), answered, self.images, np.array("unlabelled"))

    def at(self, aim: float) -> OperatingPoint:
        place, within_reach = int(np.searchsorted(AIMS, checked_aim(aim) - 1e-9)), np.isfinite(self.confidences)
        return OperatingPoint(
            accuracy=aim,
            threshold=float(self.confidences[place]) if within_reach[place] else None,
            answered=float(self.answered[place]),
            best=float(AIMS[within_reach].max()) if within_reach.any() else None,
            images=int(self.images),
            basis=str(self.basis),
        )


def assurance(probabilities: Any, familiarity: Any = None, xp: ModuleType = np) -> Any:
    """The confidence, or nothing for an image that is unlike anything that the model knows."""
    confidence = xp.max(probabilities, axis=1)
    return (
        confidence
        if familiarity is None
        else xp.where(familiarity < _OUTLANDISH, xp.zeros_like(confidence), confidence)
    )


def checked_aim(aim: float) -> float:
    if not AIMS[0] <= aim <= AIMS[-1]:
        raise InputError(f"--abstain takes the accuracy wanted of the answers, from 50% to 99.9%; got {aim:.1%}.")
    return aim
