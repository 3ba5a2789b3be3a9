"""Writing files so that a reader, or a crash, never meets half of one."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dgtf.errors import InputError, abridge

if TYPE_CHECKING:
    from pydantic import BaseModel

PARTIAL = ".partial-"
_SCRATCH = re.compile(rf"(?P<name>{re.escape(PARTIAL)}[0-9a-f]{{8}})(-lock|\.[^.]*)?")
_CACHED = re.compile(r"[0-9a-f]{32}(\.sqlite(-\w+)?)?")


def cache_folder(name: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dgtf"
    folder = Path(os.environ.get("DGTF_CACHE") or default).absolute() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the cache {folder}: {error.strerror}. Set DGTF_CACHE to another folder."
        ) from None
    return folder


def cached_folder(name: str, identity: object, fill: Callable[[Path], object]) -> Path:
    """A folder in the cache that `fill` makes once for each `identity`, however many processes ask."""
    from filelock import FileLock  # It imports asyncio, which `dgtf --help` should not wait for.

    folder = cache_folder(name) / hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with atomic(folder) as partial:
                partial.mkdir()
                fill(partial)
    return folder


def forget_unused(folder: Path) -> None:
    """Deletes the files of a cache that nothing has touched for a month.

    Only those that are named by a hash: DGTF_CACHE may be a folder with an `embeddings` of the user's own.
    """
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # Another process may be doing the same.
            if _CACHED.fullmatch(path.name) and path.stat().st_mtime < time.time() - 30 * 24 * 3600:
                path.unlink()


def stamp(path: Path) -> tuple[object, ...]:
    """Changes when the file does. The inode's time catches a replacement that kept the old date."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return (str(path),)
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def scratch(parent: Path, suffix: str = "") -> Iterator[Path]:
    """An unused path in `parent`. What is left there is removed: by the next process, if this one is killed."""
    parent.mkdir(parents=True, exist_ok=True)
    clear_leftovers(parent)
    name = f"{PARTIAL}{uuid.uuid4().hex[:8]}"
    with _claim(parent, name, timeout=-1):
        try:
            yield parent / f"{name}{suffix}"
        finally:
            remove(parent / f"{name}{suffix}")


def clear_leftovers(folder: Path) -> None:
    """Removes what killed processes left of their `scratch` paths. A living one still holds its lock."""
    for path in list(folder.glob(f"{PARTIAL}*")):
        if found := _SCRATCH.fullmatch(path.name):
            with suppress(OSError), _claim(folder, found["name"], timeout=0):  # It is in use, or another user's.
                remove(path)


@contextmanager
def _claim(folder: Path, name: str, timeout: float) -> Iterator[None]:
    from filelock import FileLock

    lock = folder / f"{name}-lock"
    with FileLock(lock, timeout=timeout):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows keeps an open file.
                lock.unlink()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A path to make a file or a new folder at. It becomes `path`, or what that links to, if the block succeeds."""
    target = path.resolve()
    with scratch(target.parent, path.suffix) as partial:
        yield partial
        if partial.is_file():
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)  # A private file stays private.
        partial.replace(target)


@contextmanager
def filling(folder: Path, last: str) -> Iterator[Path]:
    """An empty folder whose entries move into `folder` if the block succeeds. `last` shows that all is there."""
    with scratch(folder.resolve()) as staged:
        staged.mkdir()
        yield staged
        for path in sorted(staged.iterdir(), key=lambda path: path.name == last):
            path.replace(folder / path.name)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent, ensure_ascii=False) + "\n")


def read_json(path: Path, newest_format: int, shape: "type[BaseModel] | None" = None) -> dict[str, Any]:
    """One of dgtf's own records, which all carry a format number. It must have the fields of `shape`."""
    try:
        content = json.loads(path.read_bytes())
        found = int(content["format"])
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise _damaged(path, "it has no 'format'" if isinstance(error, KeyError) else error) from None
    check_format(path, found, newest_format)
    return check_shape(path, content, shape) if shape else content


def check_shape(path: Path, content: dict[str, Any], shape: "type[BaseModel]") -> dict[str, Any]:
    from pydantic import ValidationError

    try:
        shape.model_validate(content)
    except ValidationError as error:
        fields = [".".join(map(str, each["loc"])) for each in error.errors()]
        raise _damaged(path, f"it lacks a proper {abridge(fields)}") from None
    return content


def _damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path} is missing or damaged: {cause}. Restore it from a copy, or make its folder again.")


def check_format(source: object, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(f"{source} has format {found}, and this dgtf reads up to {newest}. Upgrade dgtf.")


def spreadsheet_writer(file: io.TextIOBase) -> Callable[[Iterable[object]], object]:
    """Writes one CSV row a call. Text that a spreadsheet would run as a formula gets a leading quote."""
    writer = csv.writer(file)
    return lambda row: writer.writerow(
        f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell for cell in row
    )


@contextmanager
def spreadsheet(path: Path) -> Iterator[Callable[[Iterable[object]], object]]:
    with atomic(path) as partial, partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        yield spreadsheet_writer(file)
