"""Text files of `path label` lines, as PACS, DomainNet and Office-Home come with.

Such lists outlive the folders that they were made in, and number their classes in their own ways.
So a path is matched by its tail, in any letter case, and a class is named by its folder.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dgtf.data.index import SPLITS, Index, Row, fold
from dgtf.data.pixels.formats.signatures import SUFFIXES
from dgtf.data.readers.manifest import read_text
from dgtf.data.readers.walking import is_stray, subfolders
from dgtf.errors import InputError


class Entry(NamedTuple):
    folders: tuple[str, ...]
    name: str
    number: str
    line: int

    @property
    def pairing(self) -> tuple[str, str]:
        return "".join(self.folders[-1:]), self.number


_IMAGE = rf".+(?:{'|'.join(map(re.escape, SUFFIXES))})"
_LINE = re.compile(rf"""\s*"?({_IMAGE})"?[\s,;]+"?(-?\d+)"?\s*""", re.IGNORECASE)
_LIST_FOLDERS = ("splits_mini", "splits", "lists", "image_list", ".")
_MISTAKES = 0.1  # With a larger share of lines against them, the folders are not classes.


def find_lists(folder: Path) -> list[Path]:
    for name in _LIST_FOLDERS:
        if lists := sorted(filter(is_list, (folder / name).glob("*.[tT][xX][tT]"))):
            return lists
    return []


def is_list(file: Path) -> bool:
    if is_stray(file.name):
        return False
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        return any(_LINE.fullmatch(line[:4096]) for line in islice(lines, 20))


def read_lists(root: Path, lists: list[Path]) -> Index:
    entries = {file: list(_entries(file)) for file in lists}
    has_class_folders = _has_class_folders(entries)
    listed = (row for file in lists for row in _rows(root, file, entries[file], has_class_folders))
    rows: dict[str, Row] = {}
    tested_whole = set()
    for row in sorted(listed, key=lambda row: row.split in ("test", "")):
        first = rows.setdefault(row.path, row)
        is_same = (first.label, fold(first.domain)) == (row.label, fold(row.domain))
        if not is_same or {first.split, row.split} == {"train", "val"}:
            raise InputError(f"The lists in {lists[0].parent} disagree about {row.path}. Keep one of its lines.")
        if row.split == "test" != first.split:
            tested_whole.add(row.domain)  # As in PACS, whose test lists repeat the other two.
    for path, row in rows.items():
        if row.split == "test" and row.domain in tested_whole:
            rows[path] = row._replace(split="")
    return Index.from_rows(root, rows.values())


def _has_class_folders(lists: dict[Path, list[Entry]]) -> bool:
    """Whether, within each list, an image's folder and its number go together one to one.

    If they do in all but a few lines, those are mistakes.
    """
    overall = Counter(entry.pairing for entries in lists.values() for entry in entries)
    pairings = {file: _one_to_one(entries, overall) for file, entries in lists.items()}
    odd = [(file, entry) for file in lists for entry in lists[file] if entry.pairing not in pairings[file]]
    if all(len(pairs) < 2 for pairs in pairings.values()) or len(odd) > max(1, _MISTAKES * overall.total()):
        return False
    if odd:
        file, entry = odd[0]
        folder, number = entry.pairing
        fitting = [other for other in lists[file] if other.pairing in pairings[file]]
        rivals = [other for other in fitting if other.pairing[0] == folder]
        rival = next(iter(rivals or [other for other in fitting if other.number == number]), None)
        but = f", but line {rival.line} gives '{rival.pairing[0]}' the number {rival.number}" if rival else ""
        raise InputError(
            f"{file}, line {entry.line} gives the folder '{folder}' the number {number}{but}. "
            + (f"{len(odd)} lines are at odds like this. " if len(odd) > 1 else "")
            + "Correct the line; or, if the folders are not the classes, use a manifest."
        )
    return True


def _one_to_one(entries: list[Entry], overall: Counter[tuple[str, str]]) -> set[tuple[str, str]]:
    """The commonest pairs of folder and number, with neither used twice. The other lists settle a tie."""
    counts = Counter(entry.pairing for entry in entries)
    numbers: dict[str, str] = {}
    for folder, number in sorted(counts, key=lambda pair: (-counts[pair], -overall[pair])):
        if folder and folder not in numbers and number not in numbers.values():
            numbers[folder] = number
    return set(numbers.items())


def _rows(root: Path, file: Path, entries: list[Entry], has_class_folders: bool) -> Iterator[Row]:
    words = re.split(r"[_\-. ]+", file.stem)
    split = next((SPLITS[word.lower()] for word in words if word.lower() in SPLITS), "")
    list_name = "_".join(word for word in words if word.lower() not in (*SPLITS, "kfold", "list"))
    all_folders = {entry.folders for entry in entries}
    places = {folders: _find(root, file, folders, has_class_folders) for folders in all_folders}
    if not any(places.values()):
        raise InputError(
            f"None of the images that {file} lists is under {root}, such as {entries[0].name}. "
            "Put the lists in the folder that holds the domains' folders, or in `splits` inside it."
        )
    domains = {folders: _domain_folder(folders, has_class_folders) for folders in all_folders}
    named_by_list = list_name and len(set(domains.values())) == 1
    for folders, name, number, _ in entries:
        domain = domains[folders]
        if not domain or (named_by_list and fold(domain) not in fold(list_name)):
            domain = list_name or root.name
        path = f"{places[folders] or '/'.join(folders)}/{name}"
        yield Row(path.removeprefix("./"), folders[-1] if has_class_folders else number, domain, split)


def _entries(file: Path) -> Iterator[Entry]:
    started = False
    for number, line in enumerate(read_text(file).splitlines(), start=1):
        if match := _LINE.fullmatch(line[:4096]):
            *folders, name = match[1].replace("\\", "/").split("/")
            started = True
            yield Entry(tuple(folder for folder in folders if folder != "."), name, str(int(match[2])), number)
        elif line.strip() and not line.lstrip().startswith("#") and (started or re.search(_IMAGE, line[:4096], re.I)):
            raise InputError(f"{file}, line {number} should be an image's path and a number; it is '{line[:80]}'.")


def _domain_folder(folders: tuple[str, ...], has_class_folders: bool) -> str:
    above = folders[:-1] if has_class_folders else folders
    return next((name for name in reversed(above) if name.lower() not in (*SPLITS, "images")), "")


def _find(root: Path, file: Path, folders: tuple[str, ...], has_class_folders: bool) -> str | None:
    """The folder on disk that ends as `folders` does, relative to `root`. The longest match wins."""
    if folders[:1] == ("",) and Path("/".join(folders)).is_dir():
        return "/".join(folders)
    children = cache(lambda folder: {fold(child.name): child for child in subfolders(folder)})
    around = list(children(root).values()) or [root.parent, root.parent / "images"]  # It may hold only lists.
    # The domain's folder must match too, or another domain's images could stand in.
    domain = _domain_folder(folders, has_class_folders)
    last_start = max((at for at, name in enumerate(folders) if domain and name == domain), default=len(folders) - 1)
    for start in range(max(last_start, 0) + 1):
        for base in filter(Path.is_dir, [file.parent, root, *around]):
            place: Path | None = base
            for name in folders[start:]:
                if place:
                    place = place / name if name and (place / name).is_dir() else children(place).get(fold(name))
            if place:
                return Path(os.path.relpath(place, root)).as_posix()
    return None
