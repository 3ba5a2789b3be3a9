"""Whether a run's images are still the ones that it recorded. No TensorFlow."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dgtf import files
from dgtf.data.checks.inspection import rows_of
from dgtf.data.index import Index, Row
from dgtf.errors import InputError, abridge
from dgtf.runs import Run
from dgtf.settings.scale import BY_BRIGHTEST, Scale
from dgtf.training.planning.request import has_progress

_FIRST_SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif")
_FIRST_SUFFIXES += (".ppm", ".pgm", ".pbm", ".pnm")


def check_same_images(run: Run, now: Mapping[str, list[list]]) -> None:
    """`now` has rows as `split.json` has them, for each role that is to be compared."""

    def by_path(split: Mapping[str, list[list]]) -> dict[str, list]:
        return {row[0]: [role, *row[1:4]] for role in now for row in split.get(role, [])}

    stored = run.split
    old, new = by_path({**stored, "target": stored.get("target", []) + stored.get("overlap", [])}), by_path(now)
    differences = {
        "added": new.keys() - old.keys(),
        "removed": old.keys() - new.keys(),
        "changed, relabelled or in another split": {path for path in new.keys() & old.keys() if new[path] != old[path]},
    }
    if listing := "".join(f"\n  {kind}: {abridge(sorted(paths))}" for kind, paths in differences.items() if paths):
        raise InputError(
            f"The images are not those that {run.path} {'finished' if run.is_finished else 'began'} with:{listing}\n"
            "Restore them, or choose another --out."
        )


def stored_split(run: Run) -> dict[str, Any] | None:
    """The split that a run began with, if there is anything of it to go on from."""
    return run.split if has_progress(run) else None


def as_first_listed(index: Index, split: Mapping[str, Any] | None) -> Index:
    """For a run of dgtf 0.2 or earlier, which took masks and `NA` for data, and knew fewer kinds of file."""
    if not split or Scale.stored(split.get("scale")) != BY_BRIGHTEST:
        return index
    stored = {row[0]: row for role in ("train", "validation", "target", "overlap") for row in split.get(role, [])}
    then = [row for row in rows_of(index) if row.path in stored or row.path.lower().endswith(_FIRST_SUFFIXES)]
    then += [Row(*row[:3]) for path, row in stored.items() if str(index.root / path) in index.passed_over]
    trained = {row[0] for row in split["train"]}
    if any(row.split in ("val", "test") and row.path in trained for row in then):  # A Parquet file's name said so.
        then = [row._replace(split="") for row in then]
    if sorted(then) == list(rows_of(index)):
        return index
    return replace(Index.from_rows(index.root, then), class_mapping=index.class_mapping, notes=index.notes)


def data_stamp(index: Index) -> str:
    """Changes when any row or file may have. It opens none, so the target stays sealed."""
    digest = hashlib.sha256()
    for row, path in zip(rows_of(index), index.files, strict=True):
        digest.update(ascii((row, files.stamp(path))).encode())
    return digest.hexdigest()


def is_confirmed(run: Run, stamp: str) -> bool:
    """Whether this finished run was made from, or has been compared with, data that had this stamp."""
    return _marker(run, stamp).exists()


def confirm(run: Run, stamp: str) -> None:
    _marker(run, stamp).touch()


def _marker(run: Run, stamp: str) -> Path:
    """In the cache: a stamp means nothing on another machine, and a finished run is never written to."""
    identity = ascii((files.stamp(run.result_file.resolve()), stamp))
    return files.cache_folder("confirmed") / hashlib.sha256(identity.encode()).hexdigest()[:32]
