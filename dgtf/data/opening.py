"""Recognises what `--data` points to, and hands it to its reader."""

import os
from dataclasses import replace
from pathlib import Path

from dgtf.data.classes import without_unlabelled
from dgtf.data.index import SPLITS, Index, fold
from dgtf.data.known.benchmarks import BENCHMARKS, download
from dgtf.data.known.conformance import as_benchmark
from dgtf.data.readers.archives import ARCHIVES, unpack_archive
from dgtf.data.readers.camelyon17 import is_camelyon17, read_camelyon17
from dgtf.data.readers.description import read_description
from dgtf.data.readers.embedded import read_parquet
from dgtf.data.readers.folders import read_folders
from dgtf.data.readers.lists import find_lists, is_list, read_lists
from dgtf.data.readers.manifest import MANIFESTS, NO_HINTS, Hints, read_manifest
from dgtf.data.readers.walking import images_under, is_stray, subfolders
from dgtf.errors import InputError


def open_data(address: str, dataset: str = "own") -> Index:
    """The index of the data at `address`. With no address, `dataset` is made or downloaded."""
    if address.startswith("tfds:"):
        return as_benchmark(_read(address, NO_HINTS), dataset)
    path = Path(address).expanduser().resolve() if address else _obtain(dataset)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give --data a folder of <domain>/<class>/<image>, or a manifest.")
    is_description = path.is_file() and path.suffix.lower() == ".toml"
    index = read_description(path, _read) if is_description else _read(path, NO_HINTS, dataset)
    return as_benchmark(without_unlabelled(index), dataset)


def _obtain(dataset: str) -> Path:
    if dataset == "quickstart":
        from dgtf.data.known.quickstart import quickstart_folder

        return quickstart_folder()
    if dataset not in BENCHMARKS:
        raise InputError(
            "This recipe brings no data. Pass --data PATH: a folder of <domain>/<class>/<image>, or a manifest."
        )
    return download(BENCHMARKS[dataset])


def _read(source: Path | str, hints: Hints, dataset: str = "own") -> Index:
    if isinstance(source, str):
        from dgtf.data.readers.tfds import read_tfds

        _refuse_columns(source, hints)
        return read_tfds(source, hints.domain)
    if not source.exists():
        raise InputError(f"{source} does not exist. Paths are absolute, or relative to the description's folder.")
    return _read_folder(source, hints, dataset) if source.is_dir() else _read_file(source, hints, dataset)


def _read_file(file: Path, hints: Hints, dataset: str) -> Index:
    name = file.name.lower()
    if name.endswith(ARCHIVES):
        folder = unpack_archive(file)
        inside = subfolders(folder)
        return _read_folder(inside[0] if len(inside) == 1 and not find_lists(folder) else folder, hints, dataset)
    if name.endswith(".parquet"):
        return read_parquet([file], hints)
    if name.endswith(".txt") and not (hints.columns or hints.images) and is_list(file):
        return read_lists(file.parent, [file])
    if name.endswith(MANIFESTS):
        return read_manifest(file, hints)
    if name.endswith(".toml"):
        raise InputError(f"{file} is a description too. Copy its sources into this one.")
    raise InputError(
        f"dgtf cannot read {file}. It takes a folder, CSV, TSV, Parquet, a list, a zip or tar archive, "
        "or a description in TOML."
    )


def _read_folder(folder: Path, hints: Hints, dataset: str) -> Index:
    if is_camelyon17(folder):
        _refuse_columns(folder, hints)
        return read_camelyon17(folder)
    if lists := find_lists(folder):
        _refuse_columns(folder, hints)
        index = read_lists(folder, lists)
        return index if dataset == "mini_domainnet" else _with_unlisted(index)  # That is a part by design.
    for place in (folder, folder / "data"):
        within = [table for table in place.glob("*/*.parquet") if table.parent.name.lower() in SPLITS]
        if tables := sorted(table for table in [*place.glob("*.parquet"), *within] if not is_stray(table.name)):
            return read_parquet(tables, hints)
    # The benchmark may lie one level down: in another tool's data folder, or in its archive's wrapper.
    children = {fold(child.name): child for child in subfolders(folder)}
    wrappers = list(BENCHMARKS[dataset].folders) if dataset in BENCHMARKS else []
    if len(children) == 1:
        wrappers += ["images", *(name for benchmark in BENCHMARKS.values() for name in benchmark.folders)]
    for name in wrappers:
        if fold(name) in children:
            return _read_folder(children[fold(name)], hints, dataset)
    if dataset == "mini_domainnet":
        raise InputError(f"{folder} has no splits_mini, which defines mini-DomainNet. {BENCHMARKS[dataset].where}")
    _refuse_columns(folder, hints)
    return read_folders(folder, hints.domain)


def _with_unlisted(index: Index) -> Index:
    """The user named the folder, not its lists, and may not know that those leave images out."""
    listed = {os.path.normpath(file).casefold() for file in index.files}
    found = (f"{index.root}/{name}" for name in images_under(index.root))
    return replace(index, passed_over={path: "images in no list" for path in found if path.casefold() not in listed})


def _refuse_columns(source: Path | str, hints: Hints) -> None:
    if hints.columns or hints.images:
        raise InputError(f"{source} is no manifest, so it takes no `columns` or `images`. Give `path` the CSV file.")
