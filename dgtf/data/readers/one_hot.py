"""A folder of images with a `_classes.csv`, as Roboflow exports them: a column of 0 and 1 for each class."""

import csv
import io
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from dgtf.data.index import fold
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
    rows = [row for row in table if sum(map(bool, row)) > 1]
    columns = {title: cells for title, *cells in zip_longest(*rows, fillvalue="") if title}
    names = next((cells for title, cells in columns.items() if fold(title) == "filename"), None)
    classes = {title: cells for title, cells in columns.items() if {"0", "1"} & set(cells)}
    if not names or not classes or any(set(cells) - {"0", "1", ""} for cells in classes.values()):
        raise InputError(f"{file} should have a column 'filename', and a column of 0 and 1 for each class.")
    for row, name in enumerate(names):
        labels = [label for label, marks in classes.items() if marks[row] == "1"]
        if len(labels) > 1:
            raise InputError(f"{file} gives {name} the labels {abridge(labels)}, and dgtf gives one label an image.")
        yield from ((name, label) for label in labels)
