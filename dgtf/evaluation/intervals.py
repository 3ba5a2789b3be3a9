"""How far an accuracy, or a difference between two, may be from what more images of the same site would give.

Images of one group, such as a patient, tend to be right or wrong together. So the group is what counts as sampled.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

_UPPER = 0.975  # Every interval is two-sided, at 95%.


@dataclass(frozen=True)
class Interval:
    """A fraction with its 95% interval, and what it was counted on. `groups` is None where each image stands alone."""

    value: float
    low: float
    high: float
    images: int
    groups: int | None = None


def accuracy(
    correct: np.ndarray,
    groups: np.ndarray | None = None,
    strata: Sequence[np.ndarray] = (),
    weights: np.ndarray | None = None,
) -> Interval:
    """The exact binomial interval, for as many independent images as these are worth (Korn and Graubard, 1998).

    Args:
        correct: For each image, 1 or 0, or the share of several seeds that got it right.
        groups: Each image's group, or "" for one that stands alone.
        strata: Columns whose values count equally, each within the one before. With labels, it is balanced accuracy.
        weights: How many images each one stands for, if they were not drawn alike.
    """
    mean = _Mean(correct, groups, strata, weights)
    value, spread = mean.value, mean.value * (1 - mean.value)
    if mean.groups == 1:
        return Interval(value, 0, 1, len(correct), 1)
    # Where no image varies, nothing shows how alike a group's are. They are then taken to be wholly alike.
    worth = min(mean.images_worth, spread / mean.variance) if mean.variance > 1e-15 else mean.units_worth
    below, above = _exact_reach(value, worth * (ndtri(_UPPER) / mean.quantile) ** 2)
    # A rare class's few images understate its variance, so each stratum's own interval counts too (Zou et al., 2009).
    reaches = _exact_reach(mean.cell_means, mean.cell_sizes)
    apart = [np.linalg.norm(mean.cell_weights * reach) for reach in reaches]
    low, high = value - max(float(below), float(apart[0])), value + max(float(above), float(apart[1]))
    return Interval(value, max(low, 0), min(high, 1), len(correct), mean.groups)


def difference(
    gains: np.ndarray,
    groups: np.ndarray | None = None,
    strata: Sequence[np.ndarray] = (),
    weights: np.ndarray | None = None,
) -> Interval:
    """For two models on the same images: `gains` is the first's `correct` minus the second's.

    One imagined win and one loss are added (Bonett and Price, 2012), or a few lucky images would seem decisive.
    """
    mean = _Mean(gains, groups, strata, weights)
    if mean.groups == 1:
        return Interval(mean.value, -1, 1, len(gains), 1)
    imagined = 2 / mean.images_worth  # Their weight, beside the real images' 1.
    centre = mean.value / (1 + imagined)
    variance = mean.variance + imagined * (1 + centre * mean.value) / mean.images_worth
    reach = mean.quantile * np.sqrt(variance) / (1 + imagined)
    low, high = np.clip([centre - reach, centre + reach], -1, 1).tolist()
    return Interval(mean.value, low, high, len(gains), mean.groups)


def auroc(scores: np.ndarray, is_positive: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> Interval:
    """The chance that a positive image scores over a negative one, with the variance of DeLong et al. (1988).

    The interval is a share's of that variance, so that it is not empty when the classes are wholly apart.
    """
    levels = np.unique(scores, return_inverse=True)[1]
    placements = np.zeros(len(scores))
    for side in (True, False):
        own = is_positive == side
        others = np.bincount(levels, weights * ~own) / weights[~own].sum()
        below = (np.cumsum(others) - others / 2)[levels[own]]
        placements[own] = below if side else 1 - below
    mean = _Mean(placements, groups, [is_positive], weights)
    if mean.groups == 1:
        return Interval(mean.value, 0, 1, len(scores), 1)
    value, variance = mean.value, 4 * mean.variance  # Each class's placements count in full, and not by half.
    worth = value * (1 - value) / variance if variance > 1e-15 else min(*mean.cell_sizes, mean.units_worth)
    below, above = _exact_reach(value, worth * (ndtri(_UPPER) / mean.quantile) ** 2)
    return Interval(value, value - float(below), value + float(above), len(scores), mean.groups)


def mean_of(scores: Sequence[Interval]) -> Interval:
    """Of scores on different images, which count equally (Zou et al., 2009)."""
    values, lows, highs = np.transpose([(score.value, score.low, score.high) for score in scores])
    below, above = (float(np.linalg.norm(end - values)) / len(scores) for end in (lows, highs))
    images, units = sum(score.images for score in scores), sum(score.groups or score.images for score in scores)
    value = float(values.mean())
    return Interval(value, value - below, value + above, images, units if units < images else None)


def strata_of(metric: str, labels: np.ndarray) -> list[np.ndarray]:
    return [labels] if metric == "balanced_accuracy" else []


def units_of(groups: np.ndarray) -> np.ndarray:
    """A number for each group, and one for each image that has none."""
    named, alone = np.unique(groups, return_inverse=True)[1], len(groups) + np.arange(len(groups))
    return np.unique(np.where(groups == "", alone, named), return_inverse=True)[1]


class _Mean:
    """A weighted mean, and its variance from how the groups' totals scatter (Liang and Zeger, 1986)."""

    def __init__(
        self, values: np.ndarray, groups: np.ndarray | None, strata: Sequence[np.ndarray], given: np.ndarray | None
    ) -> None:
        cells, weights = _cells_and_weights(np.ones(len(values)) if given is None else given, strata)
        units = np.arange(len(values)) if groups is None else units_of(groups)
        count = int(units.max()) + 1
        self.groups = count if count < len(values) else None
        self.value = round(float(weights @ values), 12)  # So that all right is 1 exactly.
        self.cell_weights = np.bincount(cells, weights)
        self.cell_sizes = self.cell_weights**2 / np.bincount(cells, weights**2)
        self.cell_means = np.round(np.bincount(cells, weights * values) / self.cell_weights, 12)
        residuals = values - self.cell_means[cells]
        self.variance = float(np.sum(np.bincount(units, weights * residuals) ** 2))
        # Kish's sizes: how many equal images, and equal groups, these unequal ones are worth.
        self.images_worth = 1 / float(np.sum(weights**2))
        self.units_worth = 1 / float(np.sum(np.bincount(units, weights) ** 2))
        self.quantile = float(ndtri(_UPPER))
        if self.groups and self.groups > 1:
            effective = max(self.units_worth, 2)
            self.variance *= effective / (effective - 1)
            self.quantile = float(stdtrit(effective - 1, _UPPER))


def _exact_reach(share: float | np.ndarray, count: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far Clopper and Pearson's interval goes below `share`, and above it. `count` need not be whole."""
    hits, misses = share * count, (1 - share) * count
    low = np.where(hits > 0, betaincinv(hits, misses + 1, 1 - _UPPER), 0)
    high = np.where(misses > 0, betaincinv(hits + 1, misses, _UPPER), 1)
    return share - low, high - share


def _cells_and_weights(given: np.ndarray, strata: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    count = len(given)
    cells, weights = np.zeros(count, int), np.ones(count)
    for column in strata:
        numbers = np.unique(column, return_inverse=True)[1]
        _, firsts, parts = np.unique(cells * count + numbers, return_index=True, return_inverse=True)
        weights /= np.bincount(cells[firsts])[cells]
        cells = parts
    return cells, weights * given / np.bincount(cells, given)[cells]
