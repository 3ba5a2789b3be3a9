"""Which labels are probably wrong: those that a judge who was never told them is sure are another class.

For validation images the judge is the classifier. It has learned its training images' labels by heart, the wrong ones
too, so those go to a linear probe that leaves each one out. See docs/reports.md.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.special import log_softmax, logsumexp

from dgtf import progress
from dgtf.data.batches import Examples
from dgtf.evaluation.intervals import units_of
from dgtf.networks.classifier import Classifier

_SHARPNESSES, _RATES = np.geomspace(0.05, 20, 64), np.geomspace(1e-4, 0.25, 20)
_STAGES = 4
_PROBED = 2000  # The most images in one probe, whose work grows as their cube.
_RIDGE = 1.0


class Suspect(NamedTuple):
    row: int
    likelier: int
    log_odds: float  # That the label is wrong.


def suspects(scores: np.ndarray, labels: np.ndarray) -> list[Suspect]:
    """The labels that are likelier wrong than right, surest first. `scores` are a judge's logits, at any scale.

    A label is taken to follow the judge's softmax or, at some rate, to be drawn blindly. The odds are Bayes's, over
    that rate and the judge's sharpness. So a judge who errs only as often as it expects to accuses no label.
    """
    rows = np.arange(len(labels))
    scores = np.nan_to_num(scores.astype(float), posinf=0, neginf=0)
    scores = scores / (scores.std(axis=1).mean() or 1)
    blind = np.log(np.bincount(labels)[labels] / len(labels))  # So that a rare class is not suspect for being rare.

    judged = np.array([log_softmax(sharpness * scores, axis=1)[rows, labels] for sharpness in _SHARPNESSES])
    right, wrong = np.full((2, len(labels)), -np.inf)
    for rate in _RATES:
        ways = np.log1p(-rate) + judged, np.log(rate) + blind
        either = np.logaddexp(*ways)
        # The prior is flat in the sharpness, whose grid is geometric.
        others = either.sum(axis=1, keepdims=True) - either + np.log(_SHARPNESSES)[:, None]
        right = np.logaddexp(right, logsumexp(others + ways[0], axis=0))
        wrong = np.logaddexp(wrong, logsumexp(others + ways[1], axis=0))
    likelier, odds = scores.argmax(axis=1), wrong - right
    found = [row for row in np.argsort(-odds, kind="stable") if odds[row] > 0 and likelier[row] != labels[row]]
    return [Suspect(int(row), int(likelier[row]), float(odds[row])) for row in found]


def second_opinion(classifier: Classifier, examples: Examples) -> np.ndarray:
    """Class scores for training images, each from the labels of the other images and groups."""
    pixels = tf.TensorSpec([None, *classifier.image_size, 3], tf.uint8)
    describe = tf.function(partial(_features, classifier), input_signature=[pixels], autograph=False)
    units, count = units_of(examples.index.groups), len(classifier.class_names)
    shuffled = np.argsort(np.random.default_rng(0).permutation(len(units))[units], kind="stable")
    scores = np.zeros((len(examples), count))
    with progress.task("Checking labels", len(examples)) as advance:
        for rows in np.array_split(shuffled, -(-len(examples) // _PROBED)):
            batches, labels = [], examples.labels[rows]
            for images in examples[rows].in_order():
                batches.append(describe(images))
                advance(len(images))
            kernel = np.mean([_cosines(np.concatenate(stage)) for stage in zip(*batches, strict=True)], axis=0)
            scores[rows] = left_out(kernel, np.eye(count)[labels], units[rows])
    return scores


def left_out(kernel: np.ndarray, targets: np.ndarray, units: np.ndarray) -> np.ndarray:
    """What ridge regression predicts for each unit's rows when fitted without them, from one inverse (Allen, 1974)."""
    inverse = np.linalg.inv(kernel + 1 + _RIDGE * np.eye(len(kernel)))  # The 1 is a constant feature.
    duals, predictions = inverse @ targets, targets.astype(float)
    for unit in np.unique(units):
        rows = np.flatnonzero(units == unit)
        predictions[rows] -= np.linalg.solve(inverse[np.ix_(rows, rows)], duals[rows])
    return predictions


def _features(classifier: Classifier, images: tf.Tensor) -> list[tf.Tensor]:
    """Of the last few stages, since the earlier ones have learned less by heart. With no stages, the pixels."""
    kept = []

    def keep(features: tf.Tensor) -> tf.Tensor:
        kept.append(_pooled(tf.cast(features, tf.float32)))
        return features

    classifier.through(dict.fromkeys(list(classifier.feature_shapes)[-_STAGES:], keep), images)
    return kept or [tf.reshape(tf.image.resize(images, (16, 16), "area"), [-1, 16 * 16 * 3])]


def _pooled(features: tf.Tensor) -> tf.Tensor:
    """A map's four quarters, the first token and the mean of all, or a vector as it is."""
    if features.shape.rank == 3:
        return tf.concat([features[:, 0], tf.reduce_mean(features, axis=1)], axis=1)
    if features.shape.rank == 4:
        return tf.reshape(tf.image.resize(features, (2, 2), "area"), [-1, 4 * features.shape[-1]])
    return tf.reshape(features, [-1, features.shape[1:].num_elements()])


def _cosines(features: np.ndarray) -> np.ndarray:
    rooted = np.nan_to_num(np.sign(features) * np.sqrt(np.abs(features)), posinf=0, neginf=0)
    rooted -= rooted.mean(axis=0)
    rooted /= np.maximum(np.linalg.norm(rooted, axis=1, keepdims=True), 1e-6)
    return rooted @ rooted.T
