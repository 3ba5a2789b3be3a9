"""Listing folders and images, without what tools leave behind and without links that lead back up."""

import logging
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dgtf.data.pixels.formats.signatures import SUFFIXES, first_bytes, format_of, is_drawn_by_dgtf
from dgtf.data.readers.masks import masks_among
from dgtf.errors import InputError

log = logging.getLogger(__name__)

DEEPEST = 100  # Folders within folders, from the file system's root.
_A_TYPE = re.compile(r"\.[a-z][a-z0-9]{1,3}$", re.IGNORECASE)


class Listing(NamedTuple):
    images: list[str]  # Relative to the folder.
    passed_over: dict[str, str]  # Every other file's whole path, and what kind of file it is.


def list_images(folder: Path) -> Listing:
    """The images at any depth, without segmentation masks."""
    images, passed_over = [], {}
    for name, path in _files_under(folder):
        if is_image(path):
            images.append(name)
        else:
            passed_over[path] = "not images"
    masks = masks_among(folder, images)
    passed_over |= {str(folder / name): "segmentation masks" for name in sorted(masks)}
    passed_over |= {str(folder / name): "dgtf's own pictures" for name in images if _is_own(folder, name)}
    return Listing([name for name in images if name not in masks and not _is_own(folder, name)], passed_over)


def is_stray(name: str) -> bool:
    """Whether a file or folder is one that an operating system or a tool left behind."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


def is_image(path: str) -> bool:
    """By its extension or, if it has none, by its content. A camera's raw file begins as a TIFF does, and is none."""
    if path.lower().endswith(SUFFIXES) or _A_TYPE.search(path):
        return path.lower().endswith(SUFFIXES)
    found = format_of(first_bytes(Path(path))) if Path(path).is_file() and os.access(path, os.R_OK) else None
    if found == "DICOM":
        from dgtf.data.pixels.formats.dicom import holds_image

        return holds_image(Path(path))
    return found is not None


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder) if entry.is_dir()]


def holds_images(folder: Path) -> bool:
    """Right inside it."""
    files = (entry for entry in _entries(folder) if not entry.is_dir())
    return any(is_image(entry.path) and not _is_own(folder, entry.name) for entry in files)


def images_under(folder: Path) -> Iterator[str]:
    """The images at any depth, as paths relative to `folder`."""
    return (name for name, path in _files_under(folder) if is_image(path))


def _files_under(folder: Path) -> Iterator[tuple[str, str]]:
    for entry in _entries(folder):
        if entry.is_dir():
            yield from ((f"{entry.name}/{name}", path) for name, path in _files_under(Path(entry.path)))
        else:
            yield entry.name, entry.path


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    if len(folder.parts) > DEEPEST:
        raise InputError(f"{Path(*folder.parts[:12])} has folders more than {DEEPEST} deep. Move the images up.")
    entries = [entry for entry in os.scandir(folder) if not is_stray(entry.name) and not _leads_up(entry)]
    if any(entry.name == "split.json" for entry in entries) and (folder / "recipe.toml").is_file():
        return []  # A run of dgtf's, whose figures are no data.
    return sorted(entries, key=lambda entry: entry.name)


def _is_own(folder: Path, name: str) -> bool:
    """Commands draw their pictures in the current folder, which may be the data's."""
    is_png = "/" not in name and name.lower().endswith(".png") and os.access(folder / name, os.R_OK)
    return is_png and is_drawn_by_dgtf(folder / name)


def _leads_up(entry: os.DirEntry[str]) -> bool:
    """Such a link would bring in the whole tree again: other domains' images, under one class."""
    if not (entry.is_symlink() and entry.is_dir()):
        return False
    link = Path(entry.path).absolute()
    target = link.resolve()
    if is_above := any(parent.resolve().is_relative_to(target) for parent in link.parents):
        _warn_once(link, target)
    return is_above


@cache
def _warn_once(link: Path, target: Path) -> None:
    log.warning("The link %s leads back up to %s, so it is not followed.", link, target)
