"""Finding a site's images, and the labels of those that have one."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dgtf.data.classes import named_as_in_training
from dgtf.data.index import ClassMapping, Index, Row
from dgtf.data.opening import open_data
from dgtf.data.readers.manifest import read_site
from dgtf.deploy.prediction import find_images
from dgtf.errors import InputError
from dgtf.recipe.loading import locate

Places = str | Path | Iterable[str | Path]
UNLABELLED_SAMPLE = 256  # Enough for a site's class shares and its statistics.


class SiteRows(NamedTuple):
    labelled: Index
    unlabelled: Index


def is_sheet(data: object) -> bool:
    """Whether it names a manifest in which labels may be blank."""
    return (
        isinstance(data, str | Path) and Path(data).suffix.lower() in (".csv", ".tsv") and Path(locate(data)).is_file()
    )


def image_files(images: Places, image_folder: str | Path | None) -> list[Path]:
    listed = [source for _, source in find_images(images, image_folder)]
    if len(paths := [each for each in listed if isinstance(each, Path)]) < len(listed):
        raise InputError("A site's images must be files. Save them in a folder, and give that.")
    return paths


def unlabelled_rows(images: Places, image_folder: str | Path | None) -> Index:
    """With absolute paths. The names of folders inside are never read."""
    paths = {str(path.resolve()) for path in image_files(images, image_folder)}
    name = site_name(paths)
    return Index.from_rows(Path(), (Row(path, "", name) for path in paths))


def read_labels(data: str | Path, image_folder: str | Path | None = None) -> SiteRows:
    if not is_sheet(data):
        if image_folder:
            raise InputError("--images says where a manifest's images lie, but no CSV or TSV file was given.")
        rows = open_data(locate(data))
    else:
        rows = read_site(Path(locate(data)), Path(image_folder).expanduser() if image_folder else None)
        if rows.domain_names == [Path(locate(data)).stem]:  # It has no column for that.
            rows = replace(rows, domains=np.full(len(rows), site_name(absolute(rows).paths), object))
    return SiteRows(rows[rows.labels != ""], rows[rows.labels == ""])


def for_model(rows: SiteRows, data: str | Path, classes: list[str], mapping: ClassMapping | None) -> SiteRows:
    """With the classes named as they were for the model's training."""
    if not len(rows.labelled):
        raise InputError(
            f"{data} has no labels. Fill in its column 'label'. "
            "If you did that on the page, save labels.csv there, and give the file that the browser downloaded."
        )
    return SiteRows(named_as_in_training(rows.labelled, mapping, classes), rows.unlabelled)


def absolute(rows: Index) -> Index:
    return replace(rows, root=Path(), paths=np.array([str(path.resolve()) for path in rows.files], object))


def site_name(paths: Iterable[str]) -> str:
    """That of the folder that holds them all."""
    try:
        return Path(os.path.commonpath([Path(path).parent for path in paths])).name or "site"
    except ValueError:  # They are on several drives.
        return "site"


def sample(rows: Index, most: int) -> Index:
    return rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:most])]
