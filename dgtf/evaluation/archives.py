"""Dataclasses of arrays as .npz files, with a format number and nothing pickled."""

import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dgtf import files
from dgtf.errors import InputError

FORMAT = 2
_WORK_IT_OUT = "Restore it from a copy, or delete it: the run works it out again from its data."
_Record = TypeVar("_Record")


def write_arrays(path: Path, record: object) -> None:
    with files.atomic(path) as partial:
        np.savez(partial, format=FORMAT, allow_pickle=False, **dict(_flattened(record, "")))


def read_arrays(path: Path, kind: type[_Record], remedy: str = _WORK_IT_OUT) -> _Record:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            files.check_format(path, int(archive["format"]), FORMAT)
            return _rebuilt(kind, archive, "")
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is missing or damaged: {error}. {remedy}") from None


def _flattened(record: object, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in vars(record).items():
        if is_dataclass(value):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _rebuilt(kind: Any, arrays: Mapping[str, np.ndarray], prefix: str) -> Any:
    """A field with a default is one that older files lack."""
    values = {}
    for field in fields(kind):
        name = prefix + field.name
        if field.default is MISSING or any(stored.startswith(name) for stored in arrays):
            values[field.name] = _rebuilt(field.type, arrays, f"{name}.") if is_dataclass(field.type) else arrays[name]
    return kind(**values)
