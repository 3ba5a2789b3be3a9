"""What makes a model's score on some labelled images less than it seems."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dgtf.data.checks import inspection
from dgtf.data.checks.copies import twins_among
from dgtf.data.checks.fingerprints import Print, for_each_file, read_prints
from dgtf.data.index import Index
from dgtf.data.pixels.resizing import load_image
from dgtf.data.pixels.scaling import misfits_by_domain
from dgtf.evaluation.scores import score, unknown_classes
from dgtf.findings import ADAPTED, UNTRAINED, Finding, findings_in, warn_of
from dgtf.recipe.schema import DataSettings
from dgtf.runs import Run
from dgtf.settings.scale import Scale


def audit(
    run: Run | None,
    rows: Index,
    labels: np.ndarray,
    probabilities: np.ndarray,
    classes: Sequence[str],
    scale: Scale,
    *,
    copies: np.ndarray,
    twins: list[str | None] | None,
) -> dict[str, Any]:
    """The part of `dgtf.evaluate`'s result that qualifies its scores. `run` is the model's, where that is known.

    `copies` and `twins` are what `find_copies` and `seen_as` gave for all of `rows`. The scores leave the twins out.
    """
    result: dict[str, Any] = {"unknown_classes": unknown_classes(labels, rows.labels), "overlap": None, "unseen": None}
    found = [
        *inspection.passed_over_findings(rows.passed_over),
        *misfits_by_domain(rows, scale),
        *inspection.unknown_class_findings("labelled", result["unknown_classes"]),
        *inspection.duplicate_findings(copies, inspection.rows_of(rows, "test")),
    ]
    if run is None or twins is None:
        summary = "This model lies outside its run folder, so any images that it trained on cannot be left out."
        found.append(Finding("overlap_unchecked", summary, ["Evaluate the run folder to be sure."]))
    else:
        is_new = np.array([twin is None for twin in twins], bool)
        result["overlap"] = int((~is_new).sum())
        result["unseen"] = score(labels[is_new], probabilities[is_new], classes)
        rest = "say nothing of new images" if result["unseen"]["accuracy"] is None else "leave them out"
        found += inspection.overlap_findings(rows, twins, f"The scores {rest}.")
        found += [*_unchecked(run), *findings_in(run.result, ADAPTED)]
    warn_of(found)
    # Opening the model has already warned of these.
    found += findings_in(run.result, *UNTRAINED) if run else []
    return {**result, "findings": list(map(asdict, found))}


def seen_as(run: Run, paths: Sequence[Path], root: Path | None = None) -> list[str | None]:
    """For each file, the path under which the run met the same picture, if it did. `root` is where those are now."""
    split = run.split
    met, scale = _met(split), Scale.stored(split.get("scale"))
    places = [(root or Path(split["root"])) / row[0] for row in met]
    if all(len(row) > 6 for row in met):
        known: list[Any] = [Print(row[4], row[6]) for row in met]
    else:  # A run of dgtf 0.2 has only exact fingerprints, so its images are read, where they are as they were.
        known = [_recovered(row, now) for row, now in zip(met, read_prints(places, scale), strict=True)]
    twins, _ = twins_among(places, known, paths, read_prints(paths, scale), scale)
    found = [None if twin < 0 else met[twin][0] for twin in twins]
    if all(isinstance(each, Print) for each in known):
        return found
    # A run of dgtf 0.1.0 has only the checksums of its resized images.
    data = DataSettings.parse(run.recipe["data"])
    for role, size in (("train", data.size_before_crop), ("validation", data.image_size)):
        seen = {row[3]: row[0] for row in split[role]}
        sums = for_each_file(paths, partial(_checksum, size=size, resize=data.resize, scale=scale))
        found = [twin or seen.get(each) for twin, each in zip(found, sums, strict=True)]
    return found


def _met(split: dict[str, Any]) -> list[list]:
    return split["train"] + split["validation"] + split.get("site", [])


def _recovered(row: list, now: object) -> object:
    is_unchanged = len(row) < 5 or (isinstance(now, Print) and now.fingerprint == row[4])
    return now if is_unchanged else Print(row[4])


def _unchecked(run: Run) -> Iterator[Finding]:
    split = run.split
    met = _met(split)
    sample = met[:: max(1, len(met) // 20)]
    if not all(len(row) > 6 or Path(split["root"], row[0]).exists() for row in sample):
        summary = "The run is from an earlier dgtf and its images have moved, so only exact copies of them are known."
        yield Finding("copies_unchecked", summary, [f"Put them back in {split['root']} to find resized ones too."])


def _checksum(path: Path, size: tuple[int, int], resize: str, scale: Scale) -> int:
    return zlib.crc32(load_image(path, size, resize, scale).tobytes())
