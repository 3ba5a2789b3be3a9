"""Whether some images, taken together, differ from those that a model knows. See docs/sites.md."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from dgtf.errors import abridge
from dgtf.evaluation.outputs import LOOKS, Outputs
from dgtf.evaluation.reference import Cells, Reference, class_shares, usual_size
from dgtf.text import percent

FEWEST_IMAGES = 16
UNFAMILIAR = 0.05
# How many times the squared distance of chance is allowed, and the distance that is too small to count.
_CODE_LIMIT, _EMBEDDING_LIMIT = (2.0, 1.0), (1.5, 1.1)
_EMBEDDING_VARIANCE = 50  # As that of whole codes, so that the two distances are alike.
_LEAST_FAMILIAR = 10
_FEWEST_KNOWN = 50
_TOO_FEW = (
    f" But under {_FEWEST_KNOWN} validation images show what the sources look like, so even a large one can be missed."
)
_WORDS = {
    "brightness": ("darker", "brighter"),
    "contrast": ("lower in contrast", "higher in contrast"),
    "saturation": ("greyer", "more colourful"),
    "red over blue": ("cooler in colour", "warmer in colour"),
    "green over magenta": ("more magenta", "greener"),
    "sharpness": ("smoother", "sharper or noisier"),
}


@dataclass(frozen=True)
class Shift:
    """How a site's images compare with a model's sources. Distances are in standard deviations of a source's images.

    Attributes:
        shifted: Whether `distance` is over `limit`.
        summary: The verdict in words.
        differences: Sentences on the plain ways in which the images differ: size, colour, sharpness and classes.
        images: How many were compared. A picture's copies count once.
        distance: From their mean to the nearest blend of the sources and classes.
        limit: The largest distance that is put down to chance, or is too small to count, with this many images.
        source_distances: From their mean to each source's, nearest first.
        between_sources: The least and greatest distance between two sources, or None if there is only one.
        unfamiliar_share: The share with a familiarity below 0.05. For the sources' own images it is 0.05.
        measures: For each plain measure, its value for these `images` and for each of the `sources`.
        class_shares: For each class, the share of these `images` and of the `sources`' that were given it.
        least_familiar: Up to ten images, each with its `path`, `familiarity` and predicted `label`.
        unreadable: The reason for each file that was left out.
    """

    shifted: bool
    summary: str
    differences: list[str]
    images: int
    distance: float
    limit: float
    source_distances: dict[str, float]
    between_sources: tuple[float, float] | None
    unfamiliar_share: float
    measures: dict[str, dict[str, Any]]
    class_shares: dict[str, dict[str, float]]
    least_familiar: list[dict[str, Any]]
    unreadable: dict[str, str]


class _View(NamedTuple):
    """A site and the sources in one space of features."""

    source_means: np.ndarray
    mean: np.ndarray
    distance: float
    limit: float


def find_shift(reference: Reference, outputs: Outputs, files: Sequence[Path], classes: Sequence[str]) -> Shift:
    """`outputs` has a row for each of `files`, of which no two show the same picture."""
    names, familiarity = reference.domains.tolist(), reference.familiarity(outputs)
    means, mean, distance, limit = _telling_view(reference, outputs)
    to_sources = np.linalg.norm(means - mean, axis=1)
    source_distances = {names[source]: float(to_sources[source]) for source in np.argsort(to_sources)}
    gaps = [float(np.linalg.norm(one - other)) for one, other in combinations(means, 2)]
    looks, size, shares = outputs.looks.mean(axis=0), usual_size(files), class_shares(outputs.logits)
    columns = zip((*LOOKS, "longer side", "shorter side"), (*looks, *size), strict=True)
    rows = np.concatenate([reference.looks, reference.sizes], axis=1).T.tolist()
    return Shift(
        shifted=distance > limit,
        summary=_summary(len(files), distance, limit, next(iter(source_distances)))
        + (_TOO_FEW if distance <= limit and is_thin(reference) else ""),
        differences=[
            *_size_differences(reference, size),
            *_look_differences(reference, looks),
            *_class_differences(reference, shares, len(files), classes),
        ],
        images=len(files),
        distance=distance,
        limit=limit,
        source_distances=source_distances,
        between_sources=(min(gaps), max(gaps)) if gaps else None,
        unfamiliar_share=float(np.mean(familiarity < UNFAMILIAR)),
        measures={
            name: {"images": float(value), "sources": dict(zip(names, row, strict=True))}
            for (name, value), row in zip(columns, rows, strict=True)
        },
        class_shares={
            name: {"images": float(share), "sources": float(usual)}
            for name, share, usual in zip(classes, shares, reference.class_shares.mean(axis=0), strict=True)
        },
        least_familiar=[
            {
                "path": str(files[at]),
                "familiarity": float(familiarity[at]),
                "label": classes[outputs.logits[at].argmax()],
            }
            for at in np.argsort(familiarity, kind="stable")[:_LEAST_FAMILIAR]
        ],
        unreadable={},
    )


def is_thin(reference: Reference) -> bool:
    """Whether it was fitted on so few images that finding no shift means little."""
    return bool(reference.cells.counts.sum() < _FEWEST_KNOWN)


def distance_and_limit(reference: Reference, outputs: Outputs) -> tuple[float, float]:
    return _telling_view(reference, outputs)[2:]


def _telling_view(reference: Reference, outputs: Outputs) -> _View:
    """The codes or the whole embedding, whichever is nearer to its limit or further past it.

    The codes show a new style. They are fitted to the sources, so they all but miss content that those lack.
    """
    spaces = [(reference.cells, reference.codes(outputs), _CODE_LIMIT)]
    if len((cells := reference.embeddings).counts):  # An export of dgtf 0.2 has none.
        variance = np.average(cells.variances, weights=cells.counts)
        unit = np.sqrt(variance / _EMBEDDING_VARIANCE)
        scaled = replace(cells, means=cells.means / unit, variances=np.full(len(cells.counts), _EMBEDDING_VARIANCE))
        spaces.append((scaled, outputs.embedding / unit, _EMBEDDING_LIMIT))
    views = (
        _View(known.domain_means(), features.mean(axis=0), *_against_blends(known, features, *limits))
        for known, features, limits in spaces
    )
    return max(views, key=lambda view: view.distance / view.limit)


def _against_blends(cells: Cells, features: np.ndarray, chance_factor: float, smallest: float) -> tuple[float, float]:
    """The mean of any mix of the sources and classes is a blend of the cells' means, but for sampling error."""
    offsets = (cells.means - features.mean(axis=0)).T.astype(float)
    # Scaled to sum to 1, this is the point of the offsets' convex hull that is nearest to zero (Lawson and Hanson).
    weights, _ = nnls(np.vstack([offsets, np.ones(offsets.shape[1])]), np.r_[np.zeros(len(offsets)), 1])
    weights /= weights.sum()
    chance = weights @ cells.variances / len(features) + weights**2 @ (cells.variances / cells.counts)
    return float(np.linalg.norm(offsets @ weights)), float(np.sqrt(chance_factor * chance + smallest**2))


def _summary(count: int, distance: float, limit: float, nearest: str) -> str:
    if distance <= limit:
        return (
            f"No shift was found: these {count} images are {distance:.1f} from a blend of the sources, "
            f"within the limit of {limit:.1f}."
        )
    return (
        f"These {count} images are shifted: they are {distance:.1f} from any blend of the sources, past the "
        f"limit of {limit:.1f}. The nearest source is {nearest}."
    )


def _size_differences(reference: Reference, size: np.ndarray) -> list[str]:
    known = reference.sizes[reference.sizes.all(axis=1)]
    if not len(known) or not size.all():
        return []
    area, shape, areas, shapes = size.prod(), size[0] / size[1], known.prod(axis=1), known[:, 0] / known[:, 1]
    ways = {
        "smaller": area < areas.min() / 1.5,
        "larger": area > areas.max() * 1.5,
        "squarer": shape < shapes.min() / 1.2,
        "more oblong": shape > shapes.max() * 1.2,
    }
    if not (words := " and ".join(word for word, holds in ways.items() if holds)):
        return []
    usual = abridge(list(dict.fromkeys(f"{long:.0f} x {short:.0f}" for long, short in known)))
    return [f"They are {words} than any source's: usually {size[0]:.0f} x {size[1]:.0f} pixels, against {usual}."]


def _look_differences(reference: Reference, looks: np.ndarray) -> list[str]:
    """A measure counts if it is beyond every source's mean by half of that source's deviation, and 2 grey levels."""
    margins, sentences = np.maximum(reference.look_spreads / 2, 2), []
    for name, value, usual, margin in zip(LOOKS, looks, reference.looks.T, margins.T, strict=True):
        if (is_higher := (value > usual + margin).all()) or (value < usual - margin).all():
            span = " to ".join(dict.fromkeys(str(round(each)) for each in (usual.min(), usual.max())))
            words = _WORDS[name][int(is_higher)]
            sentences.append(f"They are {words} than any source's: {name} is {round(value)}, against {span}.")
    return sentences


def _class_differences(reference: Reference, shares: np.ndarray, count: int, classes: Sequence[str]) -> list[str]:
    """A class counts if its share is beyond every source's by 5 points, and 3 standard errors."""
    nearest = np.clip(shares, reference.class_shares.min(axis=0), reference.class_shares.max(axis=0))
    gaps = np.abs(shares - nearest)
    counts = gaps > np.maximum(0.05, 3 * np.sqrt(np.maximum(nearest * (1 - nearest), 1 / count) / count))
    return [
        f"The model calls {percent(shares[at])} of them {classes[at]}, against "
        f"{'at most' if shares[at] > nearest[at] else 'at least'} {percent(nearest[at])} in a source."
        for at in np.argsort(-gaps)
        if counts[at]
    ][:3]
