"""The images that adapting reads: the site's, and some of the run's own."""

import logging
from pathlib import Path
from typing import TypeVar

import numpy as np

from dgtf.data import inspection
from dgtf.data.batches import Examples
from dgtf.data.classes import named_as_in_training
from dgtf.data.index import Index, Row
from dgtf.data.opening import open_data
from dgtf.data.protocol import label_numbers
from dgtf.deploy.prediction import find_images
from dgtf.errors import InputError, abridge
from dgtf.findings import warn_of
from dgtf.networks.classifier import Classifier
from dgtf.recipe.loading import locate
from dgtf.runs import Run

log = logging.getLogger(__name__)

FEWEST_UNLABELLED, MOST_UNLABELLED = 32, 1024
FOLDS = 3
Rows = TypeVar("Rows", Index, Examples)


def site_rows(run: Run, data: str | Path, image_folder: str | Path | None, *, labelled: bool) -> Index:
    """Without labels, the names of folders inside `data` are never read."""
    if not labelled:
        paths = [path.resolve() for _, path in find_images(data, image_folder)]
        rows = Index.from_rows(Path(), {Row(str(path), "", Path(data).resolve().stem) for path in paths})
        return sample(rows, MOST_UNLABELLED)
    if image_folder:
        raise InputError("With --labelled, a description file says where a manifest's images lie. Leave out --images.")
    classes = run.result["classes"]
    rows = named_as_in_training(open_data(locate(data)), run.result.get("class_mapping"), classes)
    if len(rows.domain_names) > 1:
        raise InputError(f"{data} has the domains {abridge(rows.domain_names)}. Give --data the images of one site.")
    if unknown := sorted(set(rows.labels[label_numbers(rows.labels, classes) < 0])):
        raise InputError(
            f"{data} has classes that the model lacks: {abridge(unknown)}. Its own are {abridge(classes, 20)}. "
            "Rename or drop them in a description file (see docs/data.md)."
        )
    return rows


def load_site(run: Run, rows: Index, classifier: Classifier, *, labelled: bool) -> Examples:
    """One of each picture: a copy in another fold, or among the run's own, would flatter the cross-validation."""
    site = _load(rows, classifier)
    warn_of(inspection.unreadable_findings("site", site.unreadable))
    site = site[np.sort(np.unique(site.images.fingerprints.astype(str), return_index=True)[1])]
    met = {row[4] for role in ("train", "validation") for row in run.split[role] if len(row) > 4}
    if labelled and (is_met := np.isin(site.images.fingerprints.astype(str), list(met))).any():
        log.warning("The run was trained or validated on %d of these images, so they are left out.", is_met.sum())
        site = site[~is_met]
    if not labelled and len(site) < FEWEST_UNLABELLED:
        raise InputError(
            f"Adapting without labels needs {FEWEST_UNLABELLED} different readable images, and is best with 128 or "
            f"more, but there are {len(site)}. Add some, or label a few of each class and pass --labelled."
        )
    if labelled and (count := len(set(units(site.index)))) < FOLDS:
        raise InputError(f"Cross-validation needs {FOLDS} different images or groups, but there are {count}. Add some.")
    return site


def load_sources(run: Run, role: str, root: Path | None, classifier: Classifier, most: int | None = None) -> Examples:
    rows = run.rows(role, root)
    examples = _load(sample(rows, most or len(rows)), classifier)
    if len(examples.unreadable) > len(examples):
        raise InputError(
            f"Adapting needs the run's own images too, and they are no longer in {rows.root}. "
            "Say where they are with --sources PATH."
        )
    warn_of(inspection.unreadable_findings("source", examples.unreadable))
    return examples


def units(rows: Index) -> np.ndarray:
    """What must stay on one side of a split: a group, or an image that has none."""
    return np.where(rows.groups == "", rows.paths, rows.groups).astype(str)


def sample(rows: Rows, most: int) -> Rows:
    return rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:most])]


def _load(rows: Index, classifier: Classifier) -> Examples:
    return Examples.load(rows, classifier.class_names, classifier.image_size, classifier.resize)
