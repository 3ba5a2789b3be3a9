"""Choosing among a table's rows, by their places."""

import numpy as np


def evenly_spaced(total: int, most: int) -> np.ndarray:
    """Places from all through the rows, and so from every domain and most classes."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(int)


def ranks_within(names: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each row's place among those of its name, in the order of `keys`."""
    numbers = np.unique(names, return_inverse=True)[1]
    order = np.lexsort((keys, numbers))
    return (np.arange(len(order)) - np.searchsorted(numbers[order], numbers[order]))[np.argsort(order)]
