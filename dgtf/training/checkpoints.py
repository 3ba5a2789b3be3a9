"""Checkpoints of an explicit list of variables: Keras's own formats lose some of a run's state."""

import json
import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dgtf import files
from dgtf.errors import InputError, RunError

log = logging.getLogger(__name__)

FORMAT = 1
_KEPT = 2


def saved_in(folder: Path) -> list[Path]:
    """Newest first."""
    return sorted(folder.glob("step-*.npz"), reverse=True)


def write(target: Path | BinaryIO, variables: Sequence[Any], notes: dict[str, Any]) -> None:
    header = json.dumps({"format": FORMAT, "notes": notes})
    np.savez(target, *(variable.numpy() for variable in variables), header=np.array(header))


def read(file: BinaryIO) -> tuple[dict[str, Any], list[np.ndarray]]:
    with np.load(file, allow_pickle=False) as archive:  # The zip's CRC checks it.
        return json.loads(archive["header"].item()), [archive[f"arr_{number}"] for number in range(len(archive) - 1)]


def save(folder: Path, step: int, variables: Sequence[Any], notes: dict[str, Any]) -> None:
    try:
        with files.atomic(folder / f"step-{step:09}.npz") as partial:
            write(partial, variables, notes)
    except OSError as error:
        raise RunError(
            f"Cannot write the checkpoint of step {step} in {folder}: {error.strerror}. "
            "The earlier ones are intact. Free some space, and run again with --resume."
        ) from error
    for old in saved_in(folder)[_KEPT:]:
        old.unlink()


def restore(folder: Path, variables: Sequence[Any]) -> dict[str, Any] | None:
    """Loads the newest checkpoint that is whole, and gives its notes."""
    for path in saved_in(folder):
        try:
            with path.open("rb") as file:
                header, values = read(file)
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError, OSError, NotImplementedError):
            log.warning("The checkpoint %s is damaged. Going back to the one before it, or to the start.", path)
            path.replace(path.with_suffix(".damaged"))
            continue
        files.check_format(path, header["format"], FORMAT)
        if [value.shape for value in values] != [tuple(variable.shape) for variable in variables]:
            raise InputError(f"{path} holds other networks than this recipe builds. Train into another --out.")
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        return header["notes"]
    return None
