"""Whether a run's images are still the ones that it recorded. No TensorFlow."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from dgtf import files
from dgtf.data.index import Index
from dgtf.data.inspection import rows_of
from dgtf.errors import InputError, abridge
from dgtf.runs import Run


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
