"""A folder of images with a `_classes.csv`, as Roboflow exports them: a column of 0 and 1 for each class."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from dgtf.data.readers.manifest import read_text
from dgtf.errors import InputError, abridge

LABELS = "_classes.csv"


def is_labelled(folder: Path) -> bool:
    return (folder / LABELS).is_file()


def read_labels(folder: Path) -> Iterator[tuple[str, str]]:
    """Each image's name and class. One with no mark is left out."""
    file = folder / LABELS
    text = read_text(file)
    delimiter = max(",;\t", key=text.count)
    try:
        table = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(text), delimiter=delimiter)]
    except csv.Error as error:
        raise InputError(f"{file} is not CSV: {error}. Look for a quote that is never closed.") from None
    rows = [row for row in table if any(row[1:])]
    for name, *marks in rows[1:]:
        if len(marks) != len(rows[0]) - 1 or not set(marks) <= {"0", "1"}:
            raise InputError(f"{file} should have 0 or 1 under each class, but has {abridge(marks)} for {name}.")
        labels = [label for label, mark in zip(rows[0][1:], marks, strict=True) if mark == "1"]
        if len(labels) > 1:
            raise InputError(f"{file} gives {name} the labels {abridge(labels)}, and dgtf gives one label an image.")
        yield from ((name, label) for label in labels)
