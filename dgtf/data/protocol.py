"""Leave one domain out: which rows train, which validate, and which stay sealed until the end."""

import csv
import hashlib
import logging
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from dgtf.data.index import Index, commonest, fold, renamed
from dgtf.errors import InputError, abridge
from dgtf.recipe.schema import NO_TARGET, DataSettings

log = logging.getLogger(__name__)

_COPIES = "copies of "  # A group from a manifest has no spaces.


@dataclass(frozen=True)
class Sources:
    """All that training, model selection and tuning are handed. Nothing in it depends on the target."""

    classes: list[str]
    train: Index
    validation: Index
    drawn: np.ndarray  # The paths whose side dgtf chose.

    @property
    def split_by_dgtf(self) -> bool:
        return bool(len(self.drawn))

    @property
    def domains(self) -> list[str]:
        return self.train.domain_names


def possible_targets(index: Index, settings: DataSettings) -> list[str]:
    reserved = {index.find_domain(name, "excluded domain") for name in settings.exclude}
    if settings.validation_domain:
        reserved.add(index.find_domain(settings.validation_domain, "validation domain"))
    return [domain for domain in index.domain_names if domain not in reserved]


def find_targets(index: Index, settings: DataSettings) -> list[str]:
    if settings.target.lower() == NO_TARGET:
        return []
    is_one = "," not in settings.target or fold(settings.target) in map(fold, index.domain_names)
    names = (
        [settings.target] if is_one else next(csv.reader([" ".join(settings.target.split())], skipinitialspace=True))
    )
    targets = sorted({index.find_domain(name, "target") for name in names})
    if taken := sorted(set(targets) - set(possible_targets(index, settings))):
        raise InputError(f"The target '{taken[0]}' is also data.validation_domain, or in data.exclude. Choose another.")
    return targets


def test_rows(index: Index, *domains: str) -> Index:
    """Each target's test split where it has one, and otherwise all of it."""
    rows = index[np.isin(index.domains, domains)]
    is_test = rows.splits == "test"
    return rows[is_test | ~np.isin(rows.domains, sorted(set(rows.domains[is_test])))]


def select_sources(index: Index, settings: DataSettings) -> Sources:
    targets = find_targets(index, settings)
    names = [domain for domain in possible_targets(index, settings) if domain not in targets]
    if not names:
        raise InputError(
            f"No source domain is left to train on: the data has only {abridge(index.domain_names)}. "
            "Arrange it as <domain>/<class>/<image>, with at least one domain beside the target."
        )
    sources = _with_one_spelling(index[np.isin(index.domains, names)])
    sides = _given_sides(sources)
    undecided = sides == ""
    if settings.validation_domain:
        train, drawn = sources[undecided | (sides == "train")], sources.paths[:0]
        validation = index[index.domains == index.find_domain(settings.validation_domain, "validation domain")]
    else:
        sides[undecided] = draw_sides(sources[undecided], settings.validation_share)
        train, validation, drawn = sources[sides == "train"], sources[sides == "val"], sources.paths[undecided]

    classes = sorted(set(train.labels))
    if len(classes) < 2:
        raise InputError(f"The source domains have only the class {abridge(classes)}. A classifier needs two.")
    if empty := sorted(set(names) - set(train.domains)):
        raise InputError(f"The domain '{empty[0]}' has no training images. Add some, or put it in data.exclude.")
    if not (label_numbers(validation.labels, classes) >= 0).any():
        raise InputError("There are too few images, or groups, to hold any out for validation. Add more.")
    return Sources(classes, train, validation, drawn)


def with_copies_grouped(rows: Index, pictures: np.ndarray) -> Index:
    """Makes a group of each picture's copies, which share a number in `pictures`.

    Rows keep a group that they have: one blank patch could otherwise join every patient.
    """
    _, firsts, which, counts = np.unique(pictures, return_index=True, return_inverse=True, return_counts=True)
    groups, is_copy = rows.groups.copy(), (counts[which] > 1) & (rows.groups == "")
    groups[is_copy] = _COPIES + rows.paths[firsts[which[is_copy]]]
    return replace(rows, groups=groups)


def in_groups_of(rows: Index, seen: Index) -> np.ndarray:
    """Which rows have a group, such as a patient, that `seen` has too.

    None of a domain's do if all would: it then shows the same subjects on purpose, or numbers its own alike.
    """
    groups = {group for group in seen.groups if group and not group.startswith(_COPIES)}
    is_shared = np.array([group in groups for group in rows.groups], bool)
    return is_shared & np.isin(rows.domains, sorted(set(rows.domains[~is_shared])))


def label_numbers(labels: np.ndarray, classes: list[str]) -> np.ndarray:
    """Each name's place in `classes`, in any letter case and spacing. -1 for a class that is not there."""
    exact = {name: number for number, name in enumerate(classes)}
    folded = {fold(name): number for name, number in exact.items()}
    numbers = {label: exact.get(label, folded.get(fold(label), -1)) for label in set(labels)}
    return renamed(labels, numbers).astype(np.int32)


def _with_one_spelling(sources: Index) -> Index:
    """`Dog` in one domain is `dog` in another. Where every domain has both, as with letters, they differ."""
    spellings = commonest(sources.labels)
    by_class: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for domain, label in set(zip(sources.domains, sources.labels, strict=True)):
        by_class[spellings[label]][domain].add(label)
    for name, by_domain in sorted(by_class.items()):
        variants = set().union(*by_domain.values())
        if all(own == variants for own in by_domain.values()):
            spellings.update({variant: variant for variant in variants})
        elif all(len(own) == 1 for own in by_domain.values()):
            log.warning("The classes %s differ only in case or spacing: all count as '%s'.", sorted(variants), name)
        else:
            raise InputError(
                f"The classes {sorted(variants)} differ only in case or spacing, and some domains have more than "
                "one of them. Spell them alike if they are one class, or more differently if they are not."
            )
    return replace(sources, labels=renamed(sources.labels, spellings))


def _given_sides(sources: Index) -> np.ndarray:
    """ "train", "val" or "unused" where the data decides, and "" where it leaves that to dgtf."""
    sides = sources.splits.copy()
    for domain in sources.domain_names:
        own = sources.domains == domain
        given = set(sides[own])
        if "val" in given:
            meaning = {"": "train", "train": "train", "val": "val", "test": "unused"}
        elif "test" in given:
            meaning = {"": "train", "train": "train", "test": "val"}
        else:
            meaning = {"": "", "train": ""}
        sides[own] = renamed(sides[own], meaning)

    group_sides: dict[str, str] = {}
    for group, side, split in zip(sources.groups, sides, sources.splits, strict=True):
        if group and split and side in ("train", "val") and group_sides.setdefault(group, side) != side:
            raise InputError(f"The group '{group}' has both training and validation rows. Keep it on one side.")
    for group, side in zip(sources.groups, sides, strict=True):
        if group and side == "train":
            group_sides.setdefault(group, side)
    for row, group in enumerate(sources.groups):
        if group in group_sides and sides[row] != "unused":
            sides[row] = group_sides[group]
    return sides


def draw_sides(rows: Index, share: float) -> np.ndarray:
    """Holds out `share` of each class in each domain, in whole groups. It depends on names alone, not the seed."""
    units: dict[str, list[int]] = defaultdict(list)
    for row, (path, group) in enumerate(zip(rows.paths, rows.groups, strict=True)):
        units[f"group {group}" if group else path].append(row)
    strata: dict[tuple[str, str], list[list[int]]] = defaultdict(list)
    for name in sorted(units, key=lambda name: hashlib.sha256(name.encode(errors="replace")).digest()):
        members = units[name]
        labels = {rows.labels[row] for row in members}
        strata[rows.domains[members[0]], labels.pop() if len(labels) == 1 else ""].append(members)

    sides = np.full(len(rows), "train", dtype=object)
    for stratum in strata.values():
        total = sum(map(len, stratum))
        # A picture that is most of its class, as a fixed camera's empty scene may be, trains.
        stratum.sort(key=lambda members: rows.groups[members[0]].startswith(_COPIES) and 2 * len(members) > total)
        wanted = max(1, round(share * total))
        for members in stratum[:-1]:  # At least one always trains.
            if wanted <= 0:
                break
            sides[members] = "val"
            wanted -= len(members)
    return sides
