"""Accuracy against coverage: how right a model is if it answers only where it is surest."""

import numpy as np


def accuracy_by_coverage(correct: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of the images that is answered, and the accuracy on those, as a threshold on `scores` falls.

    Images of equal score are answered together.
    """
    _, levels = np.unique(-scores, return_inverse=True)
    answered = np.cumsum(np.bincount(levels))
    return answered / len(scores), np.cumsum(np.bincount(levels, weights=correct)) / answered
