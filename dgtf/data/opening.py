"""Recognises what `--data` points to, and hands it to its reader."""

from dataclasses import replace
from pathlib import Path

from dgtf.data.benchmarks import BENCHMARKS, download
from dgtf.data.index import Index, fold, renamed
from dgtf.data.readers.camelyon17 import is_camelyon17, read_camelyon17
from dgtf.data.readers.embedded import ARCHIVES, read_parquet, unpack_archive
from dgtf.data.readers.folders import read_folders
from dgtf.data.readers.lists import find_lists, is_list, read_lists
from dgtf.data.readers.manifest import read_manifest
from dgtf.data.walking import is_stray, subfolders
from dgtf.errors import InputError


def open_data(address: str, dataset: str = "own") -> Index:
    """The index of the data at `address`. With no address, `dataset` is made or downloaded."""
    if address.startswith("tfds:"):
        from dgtf.data.readers.tfds import read_tfds

        return read_tfds(address)
    path = Path(address).expanduser().resolve() if address else _obtain(dataset)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give --data a folder of <domain>/<class>/<image>, or a manifest.")
    return _with_benchmark_names(_read_folder(path, dataset) if path.is_dir() else _read_file(path, dataset))


def _obtain(dataset: str) -> Path:
    if dataset == "quickstart":
        from dgtf.data.quickstart import quickstart_folder

        return quickstart_folder()
    if dataset not in BENCHMARKS:
        raise InputError(
            "This recipe brings no data. Pass --data PATH: a folder of <domain>/<class>/<image>, or a manifest."
        )
    return download(BENCHMARKS[dataset])


def _read_file(file: Path, dataset: str) -> Index:
    name = file.name.lower()
    if name.endswith(ARCHIVES):
        folder = unpack_archive(file)
        inside = subfolders(folder)
        return _read_folder(inside[0] if len(inside) == 1 and not find_lists(folder) else folder, dataset)
    if name.endswith(".parquet"):
        return read_parquet([file])
    if name.endswith(".txt") and is_list(file):
        return read_lists(file.parent, [file])
    if name.endswith((".csv", ".tsv", ".txt")):
        return read_manifest(file)
    raise InputError(f"dgtf cannot read {file}. It takes a folder, CSV, TSV, Parquet, a list, or a zip or tar archive.")


def _read_folder(folder: Path, dataset: str) -> Index:
    if is_camelyon17(folder):
        return read_camelyon17(folder)
    if lists := find_lists(folder):
        return read_lists(folder, lists)
    for place in (folder, folder / "data"):
        if tables := sorted(table for table in place.glob("*.parquet") if not is_stray(table.name)):
            return read_parquet(tables)
    # The benchmark may lie one level down: in another tool's data folder, or in its archive's wrapper.
    children = {fold(child.name): child for child in subfolders(folder)}
    wrappers = list(BENCHMARKS[dataset].folders) if dataset in BENCHMARKS else []
    if len(children) == 1:
        wrappers += ["images", *(name for benchmark in BENCHMARKS.values() for name in benchmark.folders)]
    for name in wrappers:
        if fold(name) in children:
            return _read_folder(children[fold(name)], dataset)
    if dataset == "mini_domainnet":
        raise InputError(f"{folder} has no splits_mini, which defines mini-DomainNet. {BENCHMARKS[dataset].where}")
    return read_folders(folder)


def _with_benchmark_names(index: Index) -> Index:
    """Copies of a benchmark spell its domains differently. Results should not."""
    for benchmark in BENCHMARKS.values():
        official = {fold(domain): domain for domain in benchmark.domains}
        if set(map(fold, index.domain_names)) == set(official):
            names = {domain: official[fold(domain)] for domain in index.domain_names}
            return replace(index, domains=renamed(index.domains, names))
    return index
