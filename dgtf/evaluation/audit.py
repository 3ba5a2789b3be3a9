"""What makes a model's score on some labelled images less than it seems."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from dgtf.data import inspection
from dgtf.data.fingerprints import fingerprint_files
from dgtf.data.index import Index
from dgtf.data.resizing import resized
from dgtf.evaluation.scores import score, unknown_classes
from dgtf.findings import ADAPTED, UNTRAINED, findings_in, warn_of
from dgtf.recipe.schema import DataSettings
from dgtf.runs import Run
from dgtf.text import percent

log = logging.getLogger(__name__)


def audit(
    run: Run | None, rows: Index, labels: np.ndarray, probabilities: np.ndarray, classes: Sequence[str]
) -> dict[str, Any]:
    """The part of `dgtf.evaluate`'s result that qualifies its scores. `run` is the model's, where that is known."""
    prints = list(map(str, fingerprint_files(rows.files)))
    result: dict[str, Any] = {"unknown_classes": unknown_classes(labels, rows.labels), "overlap": None, "unseen": None}
    found = [
        *inspection.unknown_class_findings("labelled", result["unknown_classes"]),
        *inspection.duplicate_findings(zip(prints, inspection.rows_of(rows, "test"), strict=True)),
    ]
    if run is None:
        log.info("Only a model in its run folder can be checked for having trained on these images.")
    else:
        twins = _twins(run, rows, prints)
        is_new = np.array([twin is None for twin in twins], bool)
        result["overlap"], result["unseen"] = (
            int((~is_new).sum()),
            score(labels[is_new], probabilities[is_new], classes),
        )
        accuracy = result["unseen"]["accuracy"]
        rest = (
            "say nothing of new images"
            if accuracy is None
            else f"count them. Without them, accuracy is {percent(accuracy)}"
        )
        found += inspection.overlap_findings(rows, twins, f"The scores {rest}.")
        found += findings_in(run.result, ADAPTED)
    warn_of(found)
    # Opening the model has already warned of these.
    found += findings_in(run.result, *UNTRAINED) if run else []
    return {**result, "findings": list(map(asdict, found))}


def _twins(run: Run, rows: Index, prints: list[str]) -> list[str | None]:
    """For each row, the path under which the run met the same picture, if it did."""
    split = run.split
    met = split["train"] + split["validation"] + split.get("site", [])
    twins = list(map({row[4]: row[0] for row in met if len(row) > 4}.get, prints))
    if all(len(row) > 4 for row in met):
        return twins
    # A run of dgtf 0.1.0 has only the checksums of its resized images.
    data = DataSettings.parse(run.recipe["data"])
    for role, size in (("train", data.size_before_crop), ("validation", data.image_size)):
        seen = {str(row[3]): row[0] for row in split[role]}
        sums = fingerprint_files(rows.files, partial(_checksum, size=size, resize=data.resize))
        twins = [twin or seen.get(str(each)) for twin, each in zip(twins, sums, strict=True)]
    return twins


def _checksum(pixels: np.ndarray, size: tuple[int, int], resize: str) -> str:
    return str(zlib.crc32(resized(pixels, size, resize).tobytes()))
