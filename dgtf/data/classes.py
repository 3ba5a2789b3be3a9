"""Renaming, merging and dropping classes."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from dgtf.data.index import ClassMapping, Index, Renames, fold
from dgtf.errors import abridge

log = logging.getLogger(__name__)


def find_name(name: str, names: Iterable[str]) -> str | None:
    """`name` as `names` spell it. An exact match wins, since `A` and `a` may be two classes."""
    matches = [other for other in names if fold(other) == fold(name)]
    return name if name in matches else next(iter(matches), None)


def new_name(label: str, renames: Mapping[str, str | None]) -> str | None:
    """None for a class that is dropped."""
    old = find_name(label, renames)
    return label if old is None else renames[old]


def class_changes(index: Index, mapping: ClassMapping) -> dict[tuple[str, str], str | None]:
    """What becomes of each (domain, class) that `mapping` changes. A domain's own renames come first."""
    own: dict[str, Renames] = {fold(domain): renames for domain, renames in mapping["domains"].items()}
    changes = {}
    for domain, label in sorted(set(zip(index.domains, index.labels, strict=True))):
        name = new_name(label, own.get(fold(domain), {}))
        name = name and new_name(name, mapping["all"])
        if name != label:
            changes[domain, label] = name
    return changes


def relabelled(index: Index, changes: Mapping[tuple[str, str], str | None]) -> Index:
    labels = np.array([changes.get(key, key[1]) for key in zip(index.domains, index.labels, strict=True)], object)
    return replace(index, labels=labels)[labels.astype(bool)]


def named_as_in_training(rows: Index, mapping: ClassMapping | None, classes: list[str]) -> Index:
    """`mapping` and `classes` are those of a model's run."""
    changes = class_changes(rows, mapping) if mapping else {}
    if rows.class_mapping:  # Its description has renamed them already, and twice would undo a swap.
        changes = {key: name for key, name in changes.items() if not find_name(key[1], classes)}
    if changes:
        told = {f"{old} is {new or 'dropped'}" for (_, old), new in changes.items()}
        log.info("As in training, %s.", abridge(sorted(told), 10))
    return relabelled(rows, changes)
