"""A TOML file that lists several sources, and says what each leaves unsaid. See docs/data.md."""

import os
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from dgtf import files
from dgtf.data.classes import class_changes, find_name, relabelled
from dgtf.data.index import ClassMapping, Index, Renames, Row, fold
from dgtf.data.readers.manifest import Hints, read_text
from dgtf.errors import InputError, suggest
from dgtf.settings.base import Settings

FORMAT = 1


def _as_name(value: Any) -> Any:
    """Codes are typed as numbers, and names are pasted with spaces around them."""
    if type(value) not in (str, int) or not str(value).strip():
        raise ValueError(f"{value!r} should be a name in quotes, or a whole number.")
    return " ".join(str(value).split())


Name = Annotated[str, BeforeValidator(_as_name)]


class Classes(Settings):
    rename: dict[Name, Name] = Field(default_factory=dict)
    drop: Annotated[tuple[Name, ...], BeforeValidator(lambda names: names if type(names) is tuple else (names,))] = ()

    @model_validator(mode="after")
    def _has_one_fate_each(self) -> Self:
        if both := sorted(set(self.rename) & set(self.drop)):
            raise ValueError(f"'{both[0]}' is both renamed and dropped. Keep one of the two.")
        return self

    def renames(self, labels: set[str]) -> Renames:
        """A name that is not among `labels` is most likely mistyped."""
        renames: Renames = {**self.rename, **dict.fromkeys(self.drop)}
        for name in renames:
            if not find_name(name, labels):
                raise InputError(f"There is no class '{name}' to rename or drop. {suggest(name, sorted(labels))}")
        return renames


class Columns(Settings):
    path: Name = ""
    label: Name = ""
    domain: Name = ""
    split: Name = ""
    group: Name = ""

    @classmethod
    def _hint(cls, key: str) -> str:
        return "The column of ids is given as 'path'." if key == "id" else super()._hint(key)


class Source(Classes):
    path: Annotated[str, Field(min_length=1)]
    domain: Name = ""
    columns: Columns = Field(default_factory=Columns)
    images: str = ""


class Description(Settings):
    format: int = FORMAT
    classes: Classes = Field(default_factory=Classes)
    source: tuple[dict[str, Any], ...]  # Each is parsed by itself, so that a message can say which.


def read_description(file: Path, read: Callable[[Path | str, Hints], Index]) -> Index:
    """`read` opens one source: a path, or a TFDS address."""
    table = _table(file)
    with _blaming(str(file)):
        description = Description.parse(table)
    parts = []
    for number, values in enumerate(description.source, start=1):
        with _blaming(f"{file}, source {number}"):
            parts.append(_read_source(Source.parse(values), file.parent, read))
    with _blaming(str(file)):
        index = _joined(file.parent, [part for part, _ in parts])
        shared = description.classes.renames(set(index.labels))
        index = relabelled(index, class_changes(index, {"all": shared, "domains": {}}))
        if not len(index):
            raise InputError("Every class is dropped. Keep at least two.")
    mapping: ClassMapping = {"all": shared, "domains": _by_domain(parts)}
    return replace(index, class_mapping=mapping if shared or mapping["domains"] else None)


def _table(file: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(read_text(file))
    except RecursionError:
        raise InputError(f"{file} is nested too deeply to be a description of data.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{file} is not TOML: {error}. Put text in straight quotes, and a path with backslashes in single ones."
        ) from None
    if isinstance(table.get("format"), int):
        files.check_format(file, table["format"], FORMAT)
    if not table.get("source") or not isinstance(table["source"], list):
        raise InputError(f'{file} lists no sources. Begin each with the line [[source]], and then path = "...".')
    return table


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _read_source(source: Source, beside: Path, read: Callable[[Path | str, Hints], Index]) -> tuple[Index, Renames]:
    def placed(path: str) -> Path:
        # Links stay as they are written: the split depends on paths, and must be the same on every machine.
        return Path(os.path.normpath(beside / Path(path.strip().replace("\\", "/")).expanduser()))

    columns = source.columns.model_dump(exclude_defaults=True)
    hints = Hints(source.domain, columns, placed(source.images) if source.images else None)
    index = read(source.path if source.path.startswith("tfds:") else placed(source.path), hints)
    if source.domain:
        # Each site numbers its own patients.
        groups = index.groups.copy()
        groups[groups != ""] = f"{fold(source.domain)}/" + groups[groups != ""]
        index = replace(index, groups=groups)
        index.domains[:] = source.domain
    renames = source.renames(set(index.labels))
    return relabelled(index, class_changes(index, {"all": renames, "domains": {}})), renames


def _joined(folder: Path, parts: list[Index]) -> Index:
    root, places = _common_root(folder, [part.root for part in parts])
    rows: list[Row] = []
    owners: dict[Path, int] = {}
    for number, (part, place) in enumerate(zip(parts, places, strict=True), start=1):
        for path, *rest in zip(part.paths, part.labels, part.domains, part.splits, part.groups, strict=True):
            file = Path(os.path.normpath(part.root / path))
            if (owner := owners.setdefault(file, number)) != number:
                raise InputError(f"Sources {owner} and {number} both hold {file}. Check their `path` and `images`.")
            rows.append(Row((place / path).as_posix(), *rest))
    passed_over = {path: kind for part in parts for path, kind in part.passed_over.items() if Path(path) not in owners}
    return replace(Index.from_rows(root, rows), passed_over=passed_over)


def _common_root(folder: Path, roots: list[Path]) -> tuple[Path, list[Path]]:
    """One root for all the sources, and the way from it to each, which no machine's own folders enter."""
    if not any(root.is_relative_to(files.cache_folder("unpacked")) for root in roots):
        return folder, [Path(os.path.relpath(root, folder)) for root in roots]
    links = [Path(f"source{number}") for number in range(1, len(roots) + 1)]

    def fill(joined: Path) -> None:
        for link, root in zip(links, roots, strict=True):
            (joined / link).symlink_to(root, target_is_directory=True)

    return files.cached_folder("unpacked", roots, fill), links


def _by_domain(parts: list[tuple[Index, Renames]]) -> dict[str, Renames]:
    """Where two sources of one domain rename a class differently, the domain has no rule for it."""
    fates: dict[str, dict[str, set[str | None]]] = {}
    for part, renames in parts:
        for domain in part.domain_names:
            for old, new in renames.items():
                fates.setdefault(domain, {}).setdefault(old, set()).add(new)
    return {domain: {old: new.pop() for old, new in own.items() if len(new) == 1} for domain, own in fates.items()}
