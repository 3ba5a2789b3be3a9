"""Which of a site's images to label, and how many images each label then stands for.

The draw is within the classes that the model guesses. Any later step can guess again, so no weights need be stored.
"""

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage


def pick(guesses: np.ndarray, embedding: np.ndarray, is_labelled: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """The places of `count` more images, shuffled. All that have one guess and no label are equally likely.

    Each guess gets one, and then a number in proportion to the square root of its share, so rare classes are seen.
    """
    random, sizes = np.random.default_rng(seed), np.bincount(guesses)
    had = np.bincount(guesses[is_labelled], minlength=len(sizes))
    turns = [
        (number and (number + 0.5) / np.sqrt(size), random.random(), guess)
        for guess, size in enumerate(sizes)
        for number in range(had[guess], size)
    ]
    picked = [np.arange(0)]
    for guess, quota in zip(
        *np.unique([guess for *_, guess in sorted(turns)[:count]], return_counts=True), strict=True
    ):
        rows = np.flatnonzero((guesses == guess) & ~is_labelled)
        if len(rows) > quota:  # Like beside like, so that even steps through them meet every kind of image.
            rows = rows[leaves_list(linkage(embedding[rows], "ward"))]
        picked.append(rows[((np.arange(quota) + random.random()) * len(rows) / quota).astype(int)])
    return random.permutation(np.concatenate(picked))


def weights_of(labelled: np.ndarray, unlabelled: np.ndarray, unlabelled_count: int) -> np.ndarray:
    """From the guesses for the labelled images, and for a random sample of the `unlabelled_count` others."""
    own = np.bincount(labelled)
    others = np.bincount(unlabelled, minlength=len(own))[: len(own)] * unlabelled_count / max(len(unlabelled), 1)
    return 1 + others[labelled] / own[labelled]
