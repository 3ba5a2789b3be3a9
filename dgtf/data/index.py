"""The table that every reader gives: one row for each image."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np

from dgtf.errors import InputError, suggest

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_COLUMNS = ("paths", "labels", "domains", "splits", "groups")

Renames = dict[str, str | None]  # A class's new name, or None to drop it.


class ClassMapping(TypedDict):
    """As `result.json` records it."""

    all: Renames
    domains: dict[str, Renames]


class Row(NamedTuple):
    path: str
    label: str
    domain: str
    split: str = ""
    group: str = ""


@dataclass(frozen=True)
class Index:
    """Columns of text. Paths are relative to `root` where they can be; an empty split is dgtf's to choose."""

    root: Path
    paths: np.ndarray
    labels: np.ndarray
    domains: np.ndarray
    splits: np.ndarray
    groups: np.ndarray
    class_mapping: ClassMapping | None = None  # What made `labels` of the names in the data.
    notes: tuple[str, ...] = ()  # What a reader of the scores should know about this data.
    passed_over: Mapping[str, str] = field(default_factory=dict)  # Files that are in no row, and what kind they are.
    is_benchmark: bool = False  # Whether any split that it gives is a published one.

    @classmethod
    def from_rows(cls, root: Path, rows: Iterable[Row]) -> Self:
        """Sorted, so that nothing depends on a file system's order. A domain's spellings become one."""
        ordered = sorted(rows)
        columns = [np.array([row[column] for row in ordered], dtype=object) for column in range(len(Row._fields))]
        paths, labels, domains, splits, groups = columns
        composed = {label: unicodedata.normalize("NFC", label) for label in set(labels)}  # macOS decomposes.
        return cls(root, paths, renamed(labels, composed), renamed(domains, commonest(domains)), splits, groups)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, **{column: getattr(self, column)[rows] for column in _COLUMNS})

    @property
    def domain_names(self) -> list[str]:
        return sorted(set(self.domains))

    @property
    def files(self) -> list[Path]:
        return [self.root / path for path in self.paths]

    def find_domain(self, name: str, role: str) -> str:
        for domain in self.domain_names:
            if fold(domain) == fold(name):
                return domain
        raise InputError(f"The {role} '{name}' is not a domain of this data. {suggest(name, self.domain_names)}")


def joined(one: Index, other: Index) -> Index:
    """Two parts of one index, in its order."""
    columns: dict[str, Any] = {name: np.concatenate([getattr(one, name), getattr(other, name)]) for name in _COLUMNS}
    return replace(one, **columns)[np.argsort(columns["paths"], kind="stable")]


def fold(name: str) -> str:
    """What is left of a name without its letter case and spacing: `Real World` and `real_world` agree."""
    return re.sub(r"[\s_]+|(?<=[^\W\d])-", "", unicodedata.normalize("NFKC", name).casefold()) or name


def commonest(names: Iterable[str]) -> dict[str, str]:
    """For each name, the most common of its spellings."""
    counts = Counter(names)
    chosen = {fold(name): name for name in sorted(counts, key=lambda name: (counts[name], name))}
    return {name: chosen[fold(name)] for name in counts}


def renamed(column: np.ndarray, names: dict[str, Any]) -> np.ndarray:
    return np.array([names[name] for name in column], dtype=object)
