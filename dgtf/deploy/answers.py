"""What a model says of a batch of images."""

from typing import NamedTuple

import numpy as np

ASSESS = "assess"  # The signature whose outputs include these.


class Answers(NamedTuple):
    """The last two are None unless the model was opened to assess. Only a SavedModel says when to abstain."""

    probabilities: np.ndarray
    familiarity: np.ndarray | None = None
    abstain: np.ndarray | None = None
