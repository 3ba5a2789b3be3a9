"""Rows in memory become a manifest in the cache, so that any process of a study, or a resumed run, can read them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from dgtf import files
from dgtf.errors import InputError
from dgtf.recipe.loading import locate

# A path, or rows with a manifest's columns: dictionaries, a dictionary of columns, or a DataFrame.
Data: TypeAlias = str | Path | Iterable[Mapping[str, Any]] | Mapping[str, Iterable[Any]]


def address_of(data: Data) -> str:
    """One that holds from any working folder."""
    if isinstance(data, str | os.PathLike):
        return locate(data)
    from dgtf.data.readers.manifest import find_columns

    rows = _rows(data)
    titles = list(dict.fromkeys(title for row in rows for title in row))
    columns = find_columns(list(map(str, titles)), "The rows' table", ("path",), {})
    table = [list(columns), *([_cell(row.get(titles[at]), role) for role, at in columns.items()] for row in rows)]

    def fill(folder: Path) -> None:
        with files.spreadsheet(folder / "rows.csv") as write:
            for row in table:
                write(row)

    return str(files.cached_folder("rows", table, fill) / "rows.csv")


def _rows(data: Any) -> list[Mapping[str, Any]]:
    if hasattr(data, "columns"):
        data = {title: data[title] for title in getattr(data, "column_names", data.columns)}
    if isinstance(data, Mapping):
        columns = [each.to_pylist() if hasattr(each, "to_pylist") else list(each) for each in data.values()]
        if len(set(map(len, columns))) > 1:
            raise InputError(f"The columns differ in length: {dict(zip(data, map(len, columns), strict=True))}.")
        data = [dict(zip(data, values, strict=True)) for values in zip(*columns, strict=True)]
    rows = list(data) if isinstance(data, Iterable) else []
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise InputError("`data` is a path, or rows such as [{'path': 'a.jpg', 'label': 'cat', 'domain': 'north'}].")
    return rows


def _cell(value: Any, role: str) -> str:
    if value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT")):
        return ""
    if role != "path":
        return str(value)
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"A row's path is a {type(value).__name__}. Save the images as files, and give their paths.")
    return str(Path(value).expanduser().absolute()) if value else ""
