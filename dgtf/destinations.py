"""The one rule for where a command or function may write, checked before its work starts.

An output never replaces an input, a part of a run folder, or a file that dgtf did not write as the same kind of output.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from dgtf import files
from dgtf.data.pixels.formats.signatures import MARK, is_drawn_by_dgtf
from dgtf.errors import InputError
from dgtf.runs import Run

_HEAD_BYTES = 2**20


@dataclass(frozen=True)
class Kind:
    """A kind of output, and how to tell an earlier one, which may be replaced, from somebody's own file."""

    name: str
    recognises: Callable[[Path], bool]

    @classmethod
    def starting(cls, name: str, pattern: str) -> "Kind":
        """Text whose start matches a regular expression, such as that of a table's header."""
        return cls(name, lambda path: bool(re.match(pattern, _head(path).decode(errors="replace"))))

    @classmethod
    def record(cls, name: str, *keys: str) -> "Kind":
        """A JSON object that has these keys."""

        def recognises(path: Path) -> bool:
            try:
                return _head(path).startswith(b"{") and json.loads(path.read_bytes()).keys() >= set(keys)
            except (ValueError, RecursionError):
                return False

        return cls(name, recognises)


REPORT = Kind.starting("a report", r"(?s)<!doctype html>.* - dgtf report</title>")
PICTURE = Kind("a picture", is_drawn_by_dgtf)


def save_picture(picture: Image.Image, path: Path) -> None:
    """As a PNG that `PICTURE` can tell from a user's image."""
    (mark := PngInfo()).add_text(*MARK)
    with files.atomic(path) as partial:
        picture.save(partial, "PNG", pnginfo=mark)


def check_file(out: str | Path, kind: Kind, inputs: Iterable[object] = ()) -> Path:
    """Gives the path to write a file of this kind at.

    `inputs` are the command's other arguments, as they were given. Those that are not paths are passed over.
    """
    out = Path(out).expanduser()
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give the name of a file to write.")
    _check_place(out, inputs)
    if out.exists() and not (out.is_file() and (out.stat().st_size == 0 or kind.recognises(out))):
        raise InputError(
            f"{out} exists, and is not {kind.name} that dgtf wrote, so it is not replaced. "
            "Choose another name, or move it away."
        )
    _check_writable(out, _real(out).parent)
    return out


def check_folder(out: str | Path, inputs: Iterable[object] = (), *, own: str = "", shared: bool = False) -> Path:
    """Gives the folder to write in. It must be new or empty, or hold the file `own`, which the same command leaves.

    A `shared` folder may hold anything: each file that goes into it has a `check_file` of its own.
    """
    out = Path(out).expanduser()
    _check_place(out, () if shared else inputs)
    _check_writable(out, _real(out))
    if not (shared or (own and (out / own).exists())) and any(out.glob("[!.]*")):
        raise InputError(f"{out} holds other files. Give --out a new or empty folder.")
    return out


def _check_place(out: Path, inputs: Iterable[object]) -> None:
    for given in (Path(each).expanduser() for each in inputs if isinstance(each, str | Path)):
        if _real(given) == _real(out) or (out.is_file() and given.is_file() and out.samefile(given)):
            raise InputError(f"The output {out} is also an input, or another output. Choose another name.")
    if run := Run.owning(_real(out)):
        raise InputError(f"{out} is a part of the run in {run.path}. Choose another name.")


def _check_writable(out: Path, folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise InputError(f"Cannot write {out}: {nearest} is not a folder. Choose another name.")
    if not os.access(nearest, os.W_OK | os.X_OK) or (out.exists() and not os.access(out, os.W_OK)):
        raise InputError(f"Cannot write {out}: permission denied. Choose another place.")
    files.clear_leftovers(folder)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises on a loop of links.


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)
