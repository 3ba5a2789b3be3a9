"""Camelyon17 as WILDS ships it: `metadata.csv` and `patches/`."""

import csv
from pathlib import Path

from dgtf.data.index import Index, Row
from dgtf.errors import InputError


def is_camelyon17(folder: Path) -> bool:
    return (folder / "metadata.csv").is_file() and (folder / "patches").is_dir()


def read_camelyon17(folder: Path) -> Index:
    with (folder / "metadata.csv").open(encoding="utf-8-sig", newline="") as file:
        try:
            return Index.from_rows(folder, map(_row, csv.DictReader(file)))
        except (KeyError, ValueError, TypeError) as error:
            raise InputError(f"{file.name} is not WILDS's metadata for Camelyon17: {error!r}") from None


def _row(cells: dict[str, str]) -> Row:
    slide = f"patient_{int(cells['patient']):03}_node_{cells['node']}"
    return Row(
        f"patches/{slide}/patch_{slide}_x_{cells['x_coord']}_y_{cells['y_coord']}.png",
        {"0": "normal", "1": "tumor"}[cells["tumor"]],
        f"hospital_{cells['center']}",
        "val" if cells["split"] == "1" else "train",
    )
