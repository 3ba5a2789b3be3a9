"""How like the sources an image is. docs/shift.md gives the reasons and the measurements.

Scoring takes an array library `xp`, so that a SavedModel holds the very code that NumPy runs.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import linalg

if TYPE_CHECKING:
    from dgtf.evaluation.outputs import Outputs

_AXES = 24
_IMAGES_PER_AXIS = 10
_FOLDS = 5
_KNOTS = 100
_TINY = 1e-6


@dataclass(frozen=True)
class View:
    """Wide features in a few numbers: their principal components, and the logarithm of what those leave out."""

    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray) -> Self:
        centre, spread = features.mean(axis=0), features.std(axis=0)
        scale = spread + 0.1 * spread.mean() + _TINY  # A channel that is all but dead must not decide alone.
        standard, width = (features - centre) / scale, features.shape[1]
        count = max(1, min(_AXES, len(features) // _IMAGES_PER_AXIS, width - 1))
        _, axes = linalg.eigh(standard.T @ standard, subset_by_index=(width - count, width - 1))
        return cls(centre, scale, axes)

    def __call__(self, features: Any, xp: ModuleType) -> Any:
        standard = (features - self.centre) / self.scale
        along = standard @ self.axes
        rest = xp.mean(xp.square(standard - along @ self.axes.T), axis=1, keepdims=True)
        return xp.concatenate([along, xp.log(rest + _TINY)], axis=1)


@dataclass(frozen=True)
class Density:
    """A Gaussian for each domain, over a short code of an image's style and embedding."""

    style: View
    content: View
    whitener: np.ndarray
    means: np.ndarray
    whiteners: np.ndarray

    @classmethod
    def fit(cls, outputs: "Outputs", domains: np.ndarray) -> Self:
        style, content = View.fit(_style(outputs, np)), View.fit(outputs.embedding)
        raw = _raw_codes(style, content, outputs, np).astype(float)
        members = [domains == name for name in np.unique(domains)]
        within = np.concatenate([raw[rows] - raw[rows].mean(axis=0) for rows in members])
        whitener = _whitener(within, np.diag(raw.var(axis=0) + _TINY), 1)
        codes, width = raw @ whitener, len(whitener)
        means = np.array([codes[rows].mean(axis=0) for rows in members])
        # A domain with few images borrows the shape of all of them together.
        own = [_whitener(codes[rows] - mean, np.eye(width), width) for rows, mean in zip(members, means, strict=True)]
        return cls(style, content, *(np.array(each, np.float32) for each in (whitener, means, own)))

    def codes(self, outputs: "Outputs", xp: ModuleType = np) -> Any:
        """In units of the spread of one domain's images."""
        return _raw_codes(self.style, self.content, outputs, xp) @ self.whitener

    def distances(self, outputs: "Outputs", xp: ModuleType = np) -> Any:
        """The squared Mahalanobis distance of each image from the nearest domain."""
        offsets = xp.expand_dims(self.codes(outputs, xp), 0) - self.means[:, None]
        return xp.min(xp.sum(xp.square(offsets @ self.whiteners), axis=2), axis=0)


@dataclass(frozen=True)
class Ranks:
    """Turns a value into the share of some known values that are larger."""

    knots: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        count = min(_KNOTS, len(values))
        return cls(np.quantile(values, np.arange(count + 1) / (count + 1)).astype(np.float32))

    def __call__(self, values: Any, xp: ModuleType = np) -> Any:
        values = xp.expand_dims(values, 1)
        passed = xp.clip((values - self.knots[:-1]) / (np.diff(self.knots) + np.float32(_TINY)), 0, 1)
        # Past the last knot it keeps falling, so that strange images are still in order.
        last = self.knots[-1:] + np.float32(_TINY)
        return (1 - xp.sum(passed, axis=1) / len(self.knots)) * (last / xp.maximum(values, last))[:, 0]


def held_out_distances(outputs: "Outputs", domains: np.ndarray) -> np.ndarray:
    """Each image's distance under a density that was fitted without it, which is what a new image would get."""
    if len(outputs) < 2:
        return np.ones(len(outputs), np.float32)
    folds = np.random.default_rng(0).permutation(len(outputs)) % _FOLDS
    distances = np.zeros(len(outputs), np.float32)
    for fold in np.unique(folds):
        held = folds == fold
        distances[held] = Density.fit(outputs[~held], domains[~held]).distances(outputs[held])
    return distances


def _style(outputs: "Outputs", xp: ModuleType) -> Any:
    return xp.concatenate([outputs.style, outputs.looks], axis=1)


def _raw_codes(style: View, content: View, outputs: "Outputs", xp: ModuleType) -> Any:
    return xp.concatenate([style(_style(outputs, xp), xp), content(outputs.embedding, xp)], axis=1)


def _whitener(centred: np.ndarray, prior: np.ndarray, prior_images: int) -> np.ndarray:
    covariance = (centred.T @ centred + prior_images * prior) / (len(centred) + prior_images)
    return np.linalg.inv(np.linalg.cholesky(covariance)).T
