"""A CSV or TSV file with a row for each image, as spreadsheets save it."""

import csv
import io
import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from dgtf.data.index import SPLITS, Index, Row, fold
from dgtf.errors import InputError, suggest

_COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "label": ("label", "class", "classname", "category"),
    "domain": ("domain", "site"),
    "split": ("split",),
    "group": ("group",),
}
_REQUIRED = ("path", "label", "domain")
_HEADER_WITHIN = 20


def read_manifest(file: Path) -> Index:
    text = read_text(file)
    try:
        delimiter, header_line, header = _find_header(file, text)
        columns = find_columns(header, file)
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        rows: dict[str, Row] = {}
        for cells in islice(reader, header_line + 1, None):
            if any(map(str.strip, cells)) and cells != header:
                where = f"{file}, line {reader.line_num}"
                if any(map(str.strip, cells[len(header) :])):
                    raise InputError(f"{where} has more cells than the header. Quote any that holds '{delimiter}'.")
                row = _row({name: cells[at].strip() for name, at in columns.items() if at < len(cells)}, where)
                if rows.setdefault(row.path, row) != row:
                    raise InputError(f"{where} lists {row.path} again, with other values. Keep one of the rows.")
    except csv.Error as error:
        raise InputError(f"{file} is not CSV: {error}. Look for a quote that is never closed.") from None
    if not rows:
        raise InputError(f"{file} has a header but no rows.")
    if not any((file.parent / path).exists() for path in rows):
        raise InputError(
            f"None of the images that {file.name} lists exists, such as {file.parent / next(iter(rows))}. "
            "Paths are absolute, or relative to the manifest's folder."
        )
    return Index.from_rows(file.parent, rows.values())


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8. Save it as UTF-8 (in Excel, 'CSV UTF-8').") from None


def find_columns(header: Sequence[str], source: object) -> dict[str, int]:
    """Where each known column is. Its own name wins over the other names that it may have."""
    folded, columns = [fold(name) for name in header], {}
    for column, names in _COLUMNS.items():
        if name := next((name for name in names if name in folded), None):
            if folded.count(name) > 1:
                raise InputError(f"{source} has two columns named '{name}'. Remove or rename one.")
            columns[column] = folded.index(name)
    if missing := [column for column in _REQUIRED if column not in columns]:
        raise InputError(f"{source} has no column '{missing[0]}'. It has: {', '.join(header)}. Add or rename one.")
    return columns


def split_named(name: str, where: object) -> str:
    if name and name.lower() not in SPLITS:
        raise InputError(f"{where} has the split '{name}'. {suggest(name, ['train', 'val', 'test'])}")
    return SPLITS.get(name.lower(), "")


def _find_header(file: Path, text: str) -> tuple[str, int, list[str]]:
    """The separator and the row, among the first few, that give the most known column names."""
    known = {name for names in _COLUMNS.values() for name in names}
    candidates = [
        (delimiter, line, cells)
        for delimiter in ",;\t|"
        for line, cells in enumerate(
            islice(
                csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t"), _HEADER_WITHIN
            )
        )
        if known & set(map(fold, cells))
    ]
    if not candidates:
        raise InputError(f"{file} has no header in its first {_HEADER_WITHIN} rows. Add one: path,label,domain")
    return max(candidates, key=lambda candidate: len(known & set(map(fold, candidate[2]))))


def _row(cells: dict[str, str], where: str) -> Row:
    for column in _REQUIRED:
        if not cells.get(column):
            raise InputError(f"{where} has no {column}. Fill it in, or remove the row.")
    path = os.path.normpath(cells["path"].replace("\\", "/"))
    split = split_named(cells.get("split", ""), where)
    label, domain, group = (_name(cells.get(column, ""), where) for column in ("label", "domain", "group"))
    return Row(path, label, domain, split, fold(group))


def _name(cell: str, where: str) -> str:
    """Without what a spreadsheet adds: odd spaces, and a point after a whole number."""
    name = " ".join(cell.split())
    if re.search(r"^#(N/A|[A-Z/0]+[!?])$|[\x00-\x1f]", name):
        raise InputError(f"{where} has {name!r}, an error or a control code, in place of a name. Retype that cell.")
    is_whole = re.fullmatch(r"-?\d{1,15}\.\d+([eE]\+?\d\d?)?", name) and float(name).is_integer()
    return str(int(float(name))) if is_whole else name
