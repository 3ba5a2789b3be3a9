"""A CSV or TSV file with a row for each image, as spreadsheets save it."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from dgtf.data.classes import is_no_label
from dgtf.data.index import SPLITS, Index, Row, fold
from dgtf.data.readers.ids import ImagesById
from dgtf.errors import InputError, suggest

MANIFESTS = (".csv", ".tsv", ".txt")
_IDS = ("id", "imageid", "imagename", "idcode")
_COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image", *_IDS),
    "id": _IDS,
    "label": ("label", "class", "classname", "category", "classlabel"),
    "domain": ("domain", "site"),
    "split": ("split",),
    "group": ("group",),
}
_HEADER_WITHIN = 20
_GUARD = re.compile(r"^'(?=\s*[=+\-@])")  # What `files.spreadsheet_writer` puts before text that looks like a formula.
_DESCRIBE = "in a description file (see docs/data.md)"


@dataclass(frozen=True)
class Hints:
    """What a description file says of a source, where the source itself does not."""

    domain: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)  # From a column's role to its title.
    images: Path | None = None

    @property
    def required(self) -> tuple[str, ...]:
        return ("path", "label") if self.domain else ("path", "label", "domain")


NO_HINTS = Hints()


def read_manifest(file: Path, hints: Hints = NO_HINTS) -> Index:
    rows: dict[str, Row] = {}
    for where, cells in _records(file, hints, hints.required):
        row = _row(cells, where, hints.domain)
        if rows.setdefault(row.path, row) != row:
            raise InputError(f"{where} lists {row.path} again, with other values. Keep one of the rows.")
    _check_some_exist(file, rows, f"For ids, say where their images lie, with `images` {_DESCRIBE}.")
    return Index.from_rows(file.parent, rows.values())


def read_site(file: Path, images: Path | None = None) -> Index:
    """One site's manifest, which needs only paths. A label may be "", and the domain is by default the file's name."""
    rows: dict[str, Row] = {}
    for where, cells in _records(file, Hints(images=images), ("path",)):
        row = _row({"label": "", **cells}, where, "" if cells.get("domain") else file.stem)
        row = row._replace(label="") if is_no_label(row.label) else row
        first = rows.setdefault(row.path, row)
        if first.label and row.label and first != row:
            raise InputError(f"{where} lists {row.path} again, with other values. Keep one of the rows.")
        rows[row.path] = first if first.label else row
    _check_some_exist(file, rows, "For ids, say where their images lie with --images.")
    return Index.from_rows(file.parent, rows.values())


def read_ids(file: Path, images: Path | None = None) -> list[tuple[str, Path]]:
    """Each row's id as it is written, and its image, in the manifest's order. Labels are not needed."""
    rows = [cells for _, cells in _records(file, Hints(images=images), ("path",))]
    _check_some_exist(file, (row["path"] for row in rows), "For ids, say where their images lie with --images.")
    return [(row["id"], file.parent / row["path"]) for row in rows]


def _records(file: Path, hints: Hints, required: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, for messages, and its cells by role."""
    text, by_id = read_text(file), hints.images and ImagesById(hints.images)
    try:
        delimiter, header_line, header = _find_header(file, text, hints.columns)
        columns = find_columns(header, file, required, hints.columns)
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        for cells in islice(reader, header_line + 1, None):
            if not any(map(str.strip, cells)) or cells == header:
                continue
            where = f"{file}, line {reader.line_num}"
            if any(map(str.strip, cells[len(header) :])):
                raise InputError(f"{where} has more cells than the header. Quote any that holds '{delimiter}'.")
            record = {role: _GUARD.sub("", cells[at].strip()) for role, at in columns.items() if at < len(cells)}
            if missing := next((role for role in required if not record.get(role)), None):
                raise InputError(f"{where} has no {missing}. Fill it in, or remove the row.")
            written = record["path"]
            path = os.path.relpath(by_id.find(written, where), file.parent) if by_id else written.replace("\\", "/")
            yield where, {"id": written, **record, "path": os.path.normpath(path)}
    except csv.Error as error:
        raise InputError(f"{file} is not CSV: {error}. Look for a quote that is never closed.") from None


def _check_some_exist(file: Path, paths: Iterable[str], remedy: str) -> None:
    if not (listed := list(paths)):
        raise InputError(f"{file} has a header but no rows.")
    if not any((file.parent / path).is_file() for path in listed):
        raise InputError(
            f"None of the images that {file.name} lists exists, such as {file.parent / listed[0]}. "
            f"Paths are absolute, or relative to the manifest's folder. {remedy}"
        )


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8. Save it as UTF-8 (in Excel, 'CSV UTF-8').") from None


def find_columns(
    header: Sequence[str], source: object, required: Sequence[str], titles: Mapping[str, str]
) -> dict[str, int]:
    """Where each known column is. `titles` win, and then a column's own name over its other names."""
    folded, columns = [fold(name) for name in header], {}
    for role, title in titles.items():
        if fold(title) not in folded:
            raise InputError(f"{source} has no column '{title}', for the {role}. {suggest(title, header)}")
    taken = set(map(fold, titles.values()))
    for role, usual in _COLUMNS.items():
        names = [fold(titles[role])] if role in titles else [name for name in usual if name not in taken]
        if name := next((name for name in names if name in folded), None):
            if folded.count(name) > 1 and role != "id":
                raise InputError(f"{source} has two columns named '{name}'. Remove or rename one.")
            columns[role] = folded.index(name)
    if missing := next((role for role in required if role not in columns), None):
        other_way = f", or name it {_DESCRIBE}" if "label" in required else ""
        raise InputError(
            f"{source} has no column '{missing}'. It has: {', '.join(header)}. Add or rename one{other_way}."
        )
    return columns


def split_named(name: str, where: object) -> str:
    if name and name.lower() not in SPLITS:
        raise InputError(f"{where} has the split '{name}'. {suggest(name, ['train', 'val', 'test'])}")
    return SPLITS.get(name.lower(), "")


def _find_header(file: Path, text: str, titles: Mapping[str, str]) -> tuple[str, int, list[str]]:
    """The separator and the row, among the first few, that give the most known column names."""
    known = {name for names in _COLUMNS.values() for name in names} | set(map(fold, titles.values()))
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
        expected = ",".join({"path": "path", "label": "label", "domain": "domain", **titles}.values())
        raise InputError(f"{file} has no header in its first {_HEADER_WITHIN} rows. Give it one such as: {expected}")
    return max(candidates, key=lambda candidate: len(known & set(map(fold, candidate[2]))))


def _row(cells: dict[str, str], where: str, domain: str) -> Row:
    label, group = _name(cells["label"], where), _name(cells.get("group", ""), where)
    split = split_named(cells.get("split", ""), where)
    return Row(cells["path"], label, domain or _name(cells["domain"], where), split, fold(group))


def _name(cell: str, where: str) -> str:
    """Without what a spreadsheet adds: odd spaces, and a point after a whole number."""
    name = " ".join(cell.split())
    if re.search(r"^#(N/A|[A-Z/0]+[!?])$|[\x00-\x1f]", name):
        raise InputError(f"{where} has {name!r}, an error or a control code, in place of a name. Retype that cell.")
    is_whole = re.fullmatch(r"-?\d{1,15}\.\d+([eE]\+?\d\d?)?", name) and float(name).is_integer()
    return str(int(float(name))) if is_whole else name
