"""How like the sources an image is.

Style and embedding each become a few principal components, and the logarithm of what those leave out. Each source has
a Gaussian over them, and the distances from it are cross-validated.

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
    """The principal components of some wide features."""

    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, most_axes: int) -> Self:
        centre, spread = features.mean(axis=0), features.std(axis=0)
        scale = spread + 0.1 * spread.mean() + _TINY  # A channel that is all but dead must not decide alone.
        standard, width = (features - centre) / scale, features.shape[1]
        count = max(1, min(most_axes, width // 2))
        _, axes = linalg.eigh(standard.T @ standard, subset_by_index=(width - count, width - 1))
        return cls(centre, scale, axes)

    def __call__(self, features: Any, xp: ModuleType) -> tuple[Any, Any]:
        """The components, and the logarithm of what they leave out."""
        standard = (features - self.centre) / self.scale
        along = standard @ self.axes
        return along, xp.log(xp.mean(xp.square(standard - along @ self.axes.T), axis=1, keepdims=True) + _TINY)


@dataclass(frozen=True)
class Coder:
    """An image's style and embedding in a few numbers. The last two are the remainders of the two views."""

    style: View
    content: View

    @classmethod
    def fit(cls, outputs: "Outputs", rows: np.ndarray | slice = slice(None)) -> Self:
        """On some `rows` it keeps as many components as on all, so that the remainders are alike."""
        axes = min(_AXES, len(outputs) // _IMAGES_PER_AXIS)
        return cls(View.fit(_style(outputs, np)[rows], axes), View.fit(outputs.embedding[rows], axes))

    def __call__(self, outputs: "Outputs", xp: ModuleType = np) -> Any:
        along, rests = zip(self.style(_style(outputs, xp), xp), self.content(outputs.embedding, xp), strict=True)
        return xp.concatenate([*along, *rests], axis=1)


@dataclass(frozen=True)
class Density:
    """A Gaussian for each domain. `whitener` brings codes to units of the spread within a domain, as `means` are."""

    whitener: np.ndarray
    means: np.ndarray
    own_whiteners: np.ndarray

    @classmethod
    def fit(cls, codes: np.ndarray, domains: np.ndarray) -> Self:
        members = [codes[domains == name].astype(float) for name in np.unique(domains)]
        centred = [each - each.mean(axis=0) for each in members]
        whitener = _whitener(np.concatenate(centred), np.diag(codes.var(axis=0) + _TINY), 1)
        means = [each.mean(axis=0) @ whitener for each in members]
        # A domain with few images borrows the shape of all of them together.
        own = [_whitener(each @ whitener, np.eye(len(whitener)), len(whitener)) for each in centred]
        return cls(*(np.array(each, np.float32) for each in (whitener, means, own)))

    def distances(self, codes: Any, xp: ModuleType = np) -> Any:
        """The squared Mahalanobis distance of each image from the nearest domain."""
        offsets = xp.expand_dims(codes @ self.whitener, 0) - self.means[:, None]
        return xp.min(xp.sum(xp.square(offsets @ self.own_whiteners), axis=2), axis=0)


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


def cross_validated(outputs: "Outputs", domains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's remainders and distance as a new image would get them: from a fit that left it out.

    Components leave out less of the images that they were fitted on, so without this every new image would look odd.
    """
    folds = np.random.default_rng(0).permutation(len(outputs)) % _FOLDS
    # A lone image cannot be left out.
    splits = [(folds == fold, (folds != fold) | (len(outputs) == 1)) for fold in np.unique(folds)]
    codings = [Coder.fit(outputs, fitted)(outputs) for _, fitted in splits]
    rests, distances = np.zeros((len(outputs), 2), np.float32), np.zeros(len(outputs), np.float32)
    for (held, _), codes in zip(splits, codings, strict=True):
        rests[held] = codes[held, -2:]
    for (held, fitted), codes in zip(splits, codings, strict=True):
        codes[:, -2:] = rests
        distances[held] = Density.fit(codes[fitted], domains[fitted]).distances(codes[held])
    return rests, distances


def _style(outputs: "Outputs", xp: ModuleType) -> Any:
    return xp.concatenate([outputs.style, outputs.looks], axis=1)


def _whitener(centred: np.ndarray, prior: np.ndarray, prior_images: int) -> np.ndarray:
    covariance = (centred.T @ centred + prior_images * prior) / (len(centred) + prior_images)
    return np.linalg.inv(np.linalg.cholesky(covariance)).T
