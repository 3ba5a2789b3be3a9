"""Sources that hold their images inside them. Each is unpacked into the cache once, and read from there."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyarrow
import pyarrow.parquet

from dgtf import files
from dgtf.data.index import SPLITS, Index, Row
from dgtf.data.readers.manifest import NO_HINTS, Hints, find_columns, split_named
from dgtf.errors import InputError, suggest

_PARQUET_VERSION = 2  # Raise it when a table would give other rows.
Record = tuple[bytes, str, str, str, str]  # An encoded image, then the rest of a `Row`.


def unpack_records(identity: object, records: Callable[[], Iterable[Record]]) -> Index:
    def fill(folder: Path) -> None:
        rows = []
        for number, (image, *rest) in enumerate(records()):
            path = folder / f"{number // 1000:04}" / f"{number:07}"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(image)
            rows.append([path.relative_to(folder).as_posix(), *rest])
        if not rows:
            raise InputError("The data set has no rows.")
        files.write_json(folder / "rows.json", {"format": 1, "rows": rows}, indent=None)

    folder = files.cached_folder("unpacked", identity, fill)
    return Index.from_rows(folder, map(Row._make, files.read_json(folder / "rows.json", 1)["rows"]))


def read_parquet(tables: list[Path], hints: Hints = NO_HINTS) -> Index:
    identity = [files.stamp(table) for table in tables]
    return unpack_records(
        (_PARQUET_VERSION, identity, hints),
        lambda: (record for table in tables for record in _parquet_records(table, hints)),
    )


def _parquet_records(path: Path, hints: Hints) -> Iterator[Record]:
    try:
        table = pyarrow.parquet.ParquetFile(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a Parquet file: {error}") from None
    schema = table.schema_arrow
    # A column of bytes is the image, whatever else is called `path` or `file`.
    holders = [field.name for field in schema if "binary" in str(field.type)]
    if not holders:
        raise InputError(f"{path} has no column of image bytes. For images in files, use a CSV manifest.")
    header = ["path" if name == holders[0] else f"({name})" if name == "path" else name for name in schema.names]
    titles = {role: title for role, title in hints.columns.items() if (role, title) != ("path", holders[0])}
    columns = {role: schema.names[at] for role, at in find_columns(header, path, hints.required, titles).items()}
    if columns["path"] not in holders:
        raise InputError(f"The column '{columns['path']}' of {path} holds no image bytes. {suggest('', holders)}")
    # Hugging Face stores classes as numbers, and their names here.
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})

    named_split = _split_in_name(path)

    def text(row: dict, role: str) -> str:
        value = row.get(columns.get(role))
        names = features.get(columns.get(role), {}).get("names")
        if names and value is not None:
            value = names[value] if 0 <= value < len(names) else None
        if value is None and role in ("label", "domain"):
            raise InputError(f"{path} has a row with no {role}. Fill it in, or remove the row.")
        return "" if value is None else str(value).strip()

    for batch in table.iter_batches(256, columns=list(columns.values())):
        for row in batch.to_pylist():
            image = row[columns["path"]]
            content = image.get("bytes") if isinstance(image, dict) else image
            split = split_named(text(row, "split"), path) or named_split
            yield content or b"", text(row, "label"), hints.domain or text(row, "domain"), split, text(row, "group")


def _split_in_name(table: Path) -> str:
    """Hugging Face has `train-00000-of-00002.parquet`, or `train/0000.parquet`."""
    words = [*re.split(r"[^a-z]+", table.stem.lower()), table.parent.name.lower()]
    return next((SPLITS[word] for word in words if word in SPLITS), "")
