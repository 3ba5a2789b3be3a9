"""Listing folders and images, without what tools leave behind and without links that lead back up."""

import logging
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from dgtf.data.decoding import SUFFIXES

log = logging.getLogger(__name__)


def is_stray(name: str) -> bool:
    """Whether a file or folder is one that an operating system or a tool left behind."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not is_stray(name)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder) if entry.is_dir()]


def images_under(folder: Path) -> Iterator[str]:
    """The images at any depth, as paths relative to `folder`."""
    for entry in _entries(folder):
        if entry.is_dir():
            yield from (f"{entry.name}/{image}" for image in images_under(Path(entry.path)))
        elif is_image(entry.name):
            yield entry.name


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    entries = (entry for entry in os.scandir(folder) if not is_stray(entry.name) and not _leads_up(entry))
    return sorted(entries, key=lambda entry: entry.name)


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
