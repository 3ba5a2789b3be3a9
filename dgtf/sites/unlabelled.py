"""Adapting without labels: the site is compared with source images in the site's own class shares.

So what it has more of is not taken for its style. The model moves only by the difference that is left.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from scipy.stats import entropy

from dgtf.data.batches import Examples
from dgtf.evaluation.outputs import LOOKS, Observer, Outputs
from dgtf.evaluation.reference import Reference, class_shares
from dgtf.evaluation.shift import distance_and_limit, is_thin
from dgtf.evaluation.sources import Sources
from dgtf.sites.batch_norm import Statistics
from dgtf.sites.last_layer import Correction
from dgtf.text import percent

FEWEST_IMAGES = 32
_ROUNDS = 3  # The shares improve with the model.
_SHARPNESS = 3  # A model is less sure at a new site, which would make every site's shares look even.
_STEP = 0.5  # Of a transformer's difference. The whole of it can cost several points.
_BLANK = 0.1  # Of the least contrast that a source usually has.
_LARGEST_SHARE, _LARGEST_LEAD = 0.7, 3  # A lone class that is often missed is still far ahead of the next.
_LEAST_VARIETY = 0.25  # Of the variance of the embeddings within a class of the sources.
_LARGEST_BLUR = 0.05  # In nats.
_MOST_PIXELS = 128 * 224 * 224  # The images go through batch norm together.


@dataclass(frozen=True)
class Origin:
    """The model that is adapted. It has `statistics` if it has batch norm, and `observe` runs it as they are then."""

    sources: Sources
    reference: Reference
    temperature: float
    is_transformer: bool
    statistics: Statistics | None
    observe: Observer


@dataclass(frozen=True)
class Change:
    """`outputs` are the site's afterwards. With a `refusal`, which gives the reason, the model is as it was."""

    outputs: Outputs
    refusal: str | None = None
    is_restyled: bool = False
    correction: Correction | None = None


def without_labels(origin: Origin, site: Examples, outputs: Outputs) -> Change:
    """It changes batch norm's statistics in place, but not the last layer."""
    contrast = LOOKS.index("contrast")
    rows = np.flatnonzero(outputs.looks[:, contrast] >= _BLANK * origin.reference.looks[:, contrast].min())
    if refusal := _refusal(origin, outputs[rows]):
        return Change(outputs, refusal)
    if origin.statistics:
        most = max(_MOST_PIXELS // np.prod(site.images.shape[:2]), FEWEST_IMAGES)
        rows = np.random.default_rng(0).permutation(rows)[:most]
        images, logits = site.images.read(rows), outputs.logits[rows]
        for _ in range(_ROUNDS):
            logits = origin.statistics.match(images, _shares(origin, logits))
        change = Change(origin.observe(site, "Adapting"), is_restyled=True)
    else:
        correction = Correction.of_bias(_recentring(origin, outputs.logits[rows]), outputs.embedding.shape[1])
        change = Change(correction(outputs), correction=correction)
    before, after = (information(each.logits[rows] / origin.temperature) for each in (outputs, change.outputs))
    if not after > before - _LARGEST_BLUR:
        return undone(origin, outputs, "its answers would tell the images apart less clearly")
    return change


def undone(origin: Origin, outputs: Outputs, refusal: str) -> Change:
    if origin.statistics:
        origin.statistics.restore()
    return Change(outputs, refusal)


def information(logits: np.ndarray) -> float:
    """Between images and answers. It is low if the answers are unsure, and also if they are all one class."""
    probabilities = softmax(logits, axis=1)
    return float(entropy(probabilities.mean(axis=0)) - entropy(probabilities, axis=1).mean())


def _refusal(origin: Origin, outputs: Outputs) -> str | None:
    """`outputs` are those of the images that are not blank."""
    if len(outputs) < FEWEST_IMAGES:
        return f"that takes {FEWEST_IMAGES} different images that are not blank, and there are {len(outputs)}"
    distance, limit = distance_and_limit(origin.reference, outputs)
    if distance <= limit and not is_thin(origin.reference):
        return "no shift was found between these images and its sources"
    if not (origin.statistics or origin.is_transformer):
        return "no way without labels is safe for a network that has no batch norm and is no transformer"
    *_, second, share = np.sort(class_shares(outputs.logits))
    if share > min(_LARGEST_SHARE, _LARGEST_LEAD * second):
        return f"it takes {percent(share)} of them for one class, and so cannot tell their style from their class"
    known, labels = origin.sources.outputs.embedding, origin.sources.labels
    usual = np.mean([known[labels == label].var(axis=0).sum() for label in np.unique(labels)])
    if outputs.embedding.var(axis=0).sum() < _LEAST_VARIETY * usual:
        return "they are too alike for it to tell their style from their class"
    return None


def _shares(origin: Origin, logits: np.ndarray) -> np.ndarray:
    """Among the classes that the sources' sample has."""
    is_sampled = np.isin(np.arange(logits.shape[1]), origin.sources.labels)
    return softmax(np.where(is_sampled, _SHARPNESS * logits / origin.temperature, -np.inf), axis=1).mean(axis=0)


def _recentring(origin: Origin, logits: np.ndarray) -> np.ndarray:
    """Moving the embedding is the same as moving the last layer's bias."""
    labels, bias = origin.sources.labels, np.zeros(logits.shape[1])
    for _ in range(_ROUNDS):
        weights = (_shares(origin, logits + bias) / np.bincount(labels, minlength=len(bias)).clip(1))[labels]
        bias = _STEP * (weights @ origin.sources.outputs.logits - logits.mean(axis=0))
    return bias
