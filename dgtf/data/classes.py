"""Renaming, merging and dropping classes."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from dgtf.data.index import ClassMapping, Index, Renames, fold
from dgtf.errors import InputError, abridge

log = logging.getLogger(__name__)

_NO_LABEL = ("n/a", "<na>", "nan", "null", "unlabeled", "unlabelled", "nolabel")


def is_no_label(label: str) -> bool:
    """`Na` may be sodium, and `none` or `unknown` a class."""
    return label in ("NA", "?") or fold(label) in _NO_LABEL


def without_unlabelled(index: Index) -> Index:
    is_unlabelled = np.isin(index.labels, list(filter(is_no_label, set(index.labels))))
    if not is_unlabelled.any():
        return index
    lacking = index[is_unlabelled]
    if len(lacking) == len(index):
        raise InputError(f"No image in {index.root} has a label: all have {abridge(sorted(set(index.labels)))}.")
    kinds = (f"images whose label is '{label}'" for label in lacking.labels)
    passed_over = {**index.passed_over, **dict(zip(map(str, lacking.files), kinds, strict=True))}
    return replace(index[~is_unlabelled], passed_over=passed_over)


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
