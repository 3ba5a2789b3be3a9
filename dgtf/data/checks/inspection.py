"""The checks of data that `data check`, `train`, `sweep`, `tune` and `evaluate` share. None reads a file."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

from dgtf.data.index import SPLITS, Index, Row, commonest, fold
from dgtf.errors import abridge
from dgtf.findings import Finding

_IMBALANCE = 5
_EXAMPLES = 10
_ALSO_CLASSES = ("train", "valid")  # As beside `car`, and `invalid`.
_RENAME = "If they are the same classes, rename them in a description file (docs/data.md#several-sites)."
_OWN_GROUPS = "If each site numbers its own, put the site's name before the number."


def name_findings(*parts: Index) -> list[Finding]:
    """What the names of the classes, domains and groups in `parts` give away."""
    rows = [row for part in parts for row in rows_of(part)]
    spellings = commonest([row.label for row in rows])
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in sorted(rows, key=lambda row: row.domain):
        counts[row.domain][spellings[row.label]] += 1
    variants = _grouped((fold(name), name) for name in sorted(spellings))
    extremes = {domain: (own.most_common()[0], own.most_common()[-1]) for domain, own in counts.items()}
    groups = _grouped((row.group, row) for row in rows if row.group)
    shared = [members[0].group for members in groups if len({row.domain for row in members}) > 1]
    return [
        *_found(
            "class_spelling",
            "Some class names differ only in case or spacing.",
            [" and ".join(map(repr, names)) for names in variants if len(names) > 1],
        ),
        *_label_findings({row.label for row in rows}),
        *_class_findings({domain: set(own) for domain, own in counts.items()}),
        *_found(
            "imbalance",
            "Classes are imbalanced. Use data.balance_classes and balanced accuracy, as the custom_ recipes do.",
            [
                f"{domain} has {most} of {common} and {least} of {rare}"
                for domain, ((common, most), (rare, least)) in extremes.items()
                if most >= _IMBALANCE * least
            ],
        ),
        *_found(
            "shared_groups",
            f"Groups in several domains: {len(shared)}. Scores leave out the images of a group that trains, "
            f"unless they are a whole domain. {_OWN_GROUPS}",
            shared,
        ),
    ]


def duplicate_findings(pictures: Iterable[Hashable], rows: Iterable[Row]) -> Iterator[Finding]:
    """Rows that show the same picture share a value in `pictures`."""
    copies = [same for same in _grouped(zip(pictures, rows, strict=True)) if len(same) > 1]
    kinds: dict[str, tuple[str, Callable[[list[Row]], bool]]] = {
        "copies_in_domains": (
            "in several domains: {}. A target's scores leave out those that a source has.",
            lambda same: len({row.domain for row in same}) > 1,
        ),
        "copies_in_splits": (
            "in several splits: {}. Validation leaves out those that train, unless the split is a benchmark's.",
            lambda same: len({row.split for row in same}) > 1,
        ),
        "copies_in_classes": (
            "under several classes: {}. Check their labels.",
            lambda same: len({fold(row.label) for row in same}) > 1,
        ),
        "copies_unsplit": (
            "in one domain: {}. They do no harm: dgtf's own split keeps a picture and its copies together.",
            lambda same: {(row.domain, row.split) for row in same} == {(same[0].domain, "")},
        ),
    }
    for kind, (words, is_of_kind) in kinds.items():
        details = [" = ".join(row.path for row in same[:4]) for same in copies if is_of_kind(same)]
        yield from _found(kind, f"Pictures with copies {words.format(len(details))}", details)


def passed_over_findings(passed_over: Mapping[str, str]) -> Iterator[Finding]:
    by_kind = _grouped((kind, (path, kind)) for path, kind in sorted(passed_over.items()))
    counts = "; ".join(f"{files[0][1]}: {len(files)}" for files in by_kind)
    examples = [files[turn][0] for turn in range(_EXAMPLES) for files in by_kind if turn < len(files)]
    yield from _found("passed_over", f"Files passed over: {len(passed_over)} ({counts}).", examples)


def overlap_findings(tested: Index, twins: list[str | None], remark: str) -> Iterator[Finding]:
    """`twins` has, for each row, the path of the same picture among those that the model has seen."""
    pairs = [(row, twin) for row, twin in zip(rows_of(tested), twins, strict=True) if twin is not None]
    domains = abridge(sorted({row.domain for row, _ in pairs}))
    summary = (
        f"{len(pairs)} of {len(tested)} images, in {domains}, are ones that the model was trained or validated on."
    )
    yield from _found("overlap", f"{summary} {remark}", [f"{row.path} = {twin}" for row, twin in pairs])


def validation_copy_findings(pairs: list[str], kept: int) -> Iterator[Finding]:
    """`pairs` names each validation image that copies a training image, and that one."""
    fate = f"The split is kept as it was given, so {kept} of them count in" if kept else "They are left out of"
    summary = f"{len(pairs)} validation images are copies of training images. {fate} validation."
    yield from _found("copies_in_splits", summary, pairs)


def shared_group_findings(tested: Index, sources: Index, left_out: int) -> Iterator[Finding]:
    shared = set(tested.groups) & set(sources.groups) - {""}
    kept = sum(group in shared for group in tested.groups) - left_out
    fates = [f"Its scores leave out {left_out} images of them."] if left_out else []
    fates += [f"{kept} images are a whole domain, whose score says nothing of new subjects."] if kept else []
    summary = f"{len(shared)} of the target's groups are in the sources too. {' '.join(fates)} {_OWN_GROUPS}"
    yield from _found("shared_groups", summary, sorted(shared))


def unknown_class_findings(role: str, unknown: Mapping[str, int]) -> Iterator[Finding]:
    summary = (
        f"{sum(unknown.values())} {role} images have a class that the model was not trained on "
        f"({abridge(sorted(unknown))}). The scores leave them out. {_RENAME}"
    )
    yield from _found("unknown_classes", summary, [f"{name}: {count}" for name, count in sorted(unknown.items())])


def unreadable_findings(role: str, reasons: Mapping[str, str]) -> Iterator[Finding]:
    summary = f"{len(reasons)} {role} images cannot be read, and are left out."
    yield from _found("unreadable", summary, [f"{path}: {reason}" for path, reason in sorted(reasons.items())])


def rows_of(index: Index, split: str | None = None) -> Iterator[Row]:
    """With `split`, all rows count as that one's."""
    splits = index.splits if split is None else [split] * len(index)
    return map(Row, index.paths, index.labels, index.domains, splits, index.groups)


def _label_findings(labels: set[str]) -> Iterator[Finding]:
    """Labels that are no class."""
    if several := _combinations(labels):
        summary = (
            f"Some images have several labels, such as '{several[0]}', and dgtf gives one label an image. "
            "Keep one for each. If a combination is a class of its own, rename it in a description file."
        )
        yield Finding("several_labels", summary, several[:_EXAMPLES], stops_training=True)
    for label in _unclear(labels):
        summary = (
            f"Is the label {label} a class, or does it mean that an image has none? Say so in a description file "
            f'(docs/data.md#several-sites), with rename = {{ "{label}" = "NAME" }} or drop = ["{label}"].'
        )
        yield Finding("unclear_label", summary, stops_training=True)


def _unclear(labels: set[str]) -> list[str]:
    """A lone negative code such as -1 or -999, unless it is half of a pair; and `test` beside two classes or more."""
    negative = [label for label in labels if re.fullmatch(r"-\d+", label)]
    codes = negative if len(negative) == 1 and labels != {negative[0], negative[0][1:]} else []
    splits = [label for label in labels if label.lower() in SPLITS and label.lower() not in _ALSO_CLASSES]
    return sorted(codes + (splits if len(labels) > 2 else []))


def _combinations(labels: set[str]) -> list[str]:
    """Lists, and other labels with separators between. `cat, tabby` is a name, and so is a lone `baseball bat`."""

    def joins_others(label: str, separator: str) -> bool:
        parts = {part.strip() for part in re.split(separator, label)}
        return len(parts) > 1 and parts <= labels

    found = {label for label in labels if re.search(r"^[\[{].*,.*[\]}]$|.\|.", label) or joins_others(label, "[;,]")}
    spaced = {label for label in labels if joins_others(label, " ")}
    return sorted(found | spaced if len(spaced) >= max(2, len(labels) / 10) else found)


def _class_findings(classes: dict[str, set[str]]) -> Iterator[Finding]:
    """`classes` has each domain's."""
    (_, usual), *others = _families(classes)
    # A few rare classes at a site of their own are no sign of another vocabulary.
    if odd := [(domains, names) for domains, names in others if len(names) >= max(2, len(usual) / 2)]:
        own = "; ".join(f"{abridge(domains)} has {abridge(sorted(names))}" for domains, names in odd[:3])
        summary = f"Some domains share no class with the rest: {own}, where the others have {abridge(sorted(usual))}."
        details = [f"{domain}: {abridge(sorted(classes[domain]))}" for domains, _ in odd for domain in domains]
        yield Finding("class_names", f"{summary} {_RENAME} If not, use data.exclude.", details[:_EXAMPLES], True)
        return
    spread = Counter(name for names in classes.values() for name in names)
    missing = {domain: sorted(spread.keys() - names) for domain, names in classes.items()}
    lone = {domain: sorted(name for name in names if spread[name] == 1) for domain, names in classes.items()}
    suspects = [domain for domain in classes if lone[domain] and missing[domain]]
    yield from _found(
        "class_names",
        f"Some class names are used only in {abridge(suspects)}, where others are missing. {_RENAME}",
        [f"{domain} has {abridge(lone[domain])} and lacks {abridge(missing[domain])}" for domain in suspects],
    )
    yield from _found(
        "missing_classes",
        "Some classes are missing from a domain, so a model can take the domain for the class.",
        [f"{domain} lacks {abridge(names)}" for domain, names in missing.items() if names],
    )


def _families(classes: dict[str, set[str]]) -> list[tuple[list[str], set[str]]]:
    """Domains that shared classes link, with all their classes. The family with the most domains comes first."""
    families: list[tuple[list[str], set[str]]] = []
    for domain, names in classes.items():
        linked = [family for family in families if family[1] & names]
        joined = [*(each for domains, _ in linked for each in domains), domain], names.union(*(n for _, n in linked))
        families = [*(family for family in families if not family[1] & names), joined]
    return sorted(families, key=lambda family: (-len(family[0]), -len(family[1]), min(family[0])))


def _found(kind: str, summary: str, details: list[str]) -> Iterator[Finding]:
    if details:
        yield Finding(kind, summary, details[:_EXAMPLES])


def _grouped(pairs: Iterable[tuple[Hashable, object]]) -> list[list]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return list(groups.values())
