"""What `predict --abstain` says before it starts: its threshold, and whether that holds for these images."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from dgtf.data.pixels.decoding import UnreadableImage
from dgtf.deploy.models import KerasModel, Model, SavedModel
from dgtf.evaluation.abstention import OperatingPoint
from dgtf.evaluation.shift import FEWEST_IMAGES, find_shift

log = logging.getLogger(__name__)

_COMPARED = 64


def announce(model: Model, point: OperatingPoint, paths: Sequence[Path]) -> None:
    log.log(logging.WARNING if point.threshold is None else logging.INFO, "%s", point.summary)
    if point.threshold is not None and _are_shifted(model, paths):
        log.warning(
            "These images differ from those that the threshold was set on, so it does not hold here. For one that "
            "does, label some with `dgtf label`, and adapt with --labelled."
        )


def _are_shifted(model: Model, paths: Sequence[Path]) -> bool:
    if not isinstance(model, KerasModel | SavedModel) or model.reference is None:
        return False
    images: dict[Path, Any] = {}
    for at in np.random.default_rng(0).permutation(len(paths))[:_COMPARED]:
        with suppress(UnreadableImage):
            images[paths[at]] = model.read(paths[at])
    if len(images) < FEWEST_IMAGES:
        return False
    return find_shift(model.reference, model.outputs(list(images.values())), list(images), model.class_names).shifted
