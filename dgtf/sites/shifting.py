"""Comparing a site's unlabelled images with what a model was trained on."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from dgtf.data.checks.copies import find_copies
from dgtf.data.pixels.resizing import load_image
from dgtf.data.pixels.scaling import misfit_findings
from dgtf.data.pixels.sheets import contact_sheet
from dgtf.deploy.models import KerasModel, SavedModel, no_reference, open_model
from dgtf.deploy.prediction import read_in_batches
from dgtf.errors import InputError
from dgtf.evaluation.outputs import Outputs
from dgtf.evaluation.shift import FEWEST_IMAGES, Shift, find_shift
from dgtf.findings import warn_of
from dgtf.networks.classifier import Classifier
from dgtf.settings.scale import Scale
from dgtf.sites.images import image_files

log = logging.getLogger(__name__)

_PICTURE, _PER_ROW = (144, 144), 5


def shift(
    model: str | Path | Classifier,
    images: str | Path | Iterable[str | Path],
    *,
    data: str | Path | None = None,
    image_folder: str | Path | None = None,
) -> Shift:
    """Says whether unlabelled images differ from a model's sources, by how much, and in what plain ways.

    `model` is a run folder or a SavedModel, and `images` and `image_folder` are as for `predict`.
    `data` is where an older run's images are, if they have moved. A classifier that has no run needs it:
    labelled images of its sources that it was not trained on.

    Example:
        found = dgtf.shift("runs/pacs", "photos/")
        print(found.shifted, found.summary, *found.differences)
    """
    return compared(model, images, data=data, image_folder=image_folder)[0]


def compared(
    model: str | Path | Classifier,
    images: str | Path | Iterable[str | Path],
    *,
    data: str | Path | None,
    image_folder: str | Path | None,
) -> tuple[Shift, Scale]:
    """`shift`, with the scale at which the model read the images."""
    paths = image_files(images, image_folder)
    if isinstance(model, str) and "://" in model:
        raise InputError("A server does not tell what its model's sources look like. Give the SavedModel's folder.")
    opened = open_model(model)
    opened.start_assessing(data)
    if not isinstance(opened, KerasModel | SavedModel) or opened.reference is None:
        raise no_reference(model)
    warn_of(misfit_findings(paths, opened.scale))
    distinct = [paths[place] for place in np.unique(find_copies(paths, opened.scale))]
    parts, read, unreadable = [], [], dict[str, str]()
    for batch in read_in_batches(opened, distinct, "Comparing"):
        unreadable |= batch.unreadable
        read += [path for path in batch.paths if str(path) not in batch.unreadable]
        parts += [opened.outputs(batch.images)] if batch.images else []
    if (count := sum(str(path) not in unreadable for path in paths)) < FEWEST_IMAGES:
        raise InputError(
            f"A shift is judged from {FEWEST_IMAGES} readable images or more, and best from 64, but there "
            f"{'is' if count == 1 else 'are'} {count}. `dgtf predict` gives each image's familiarity."
        )
    if count > len(read):
        log.info("%d of the %d images are copies of others, and count once.", count - len(read), count)
    found = find_shift(opened.reference, Outputs.joined(parts), read, opened.class_names)
    return replace(found, unreadable=unreadable), opened.scale


def least_familiar_sheet(paths: Sequence[str], scale: Scale) -> Image.Image:
    images = [load_image(Path(path), _PICTURE, "pad", scale) for path in paths]
    rows = {at: images[at : at + _PER_ROW] for at in range(0, len(images), _PER_ROW)}
    return contact_sheet({f"{at + 1} to {at + len(row)}": row for at, row in rows.items()}, _PICTURE[0])
