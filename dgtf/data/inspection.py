"""The checks of data that `data check`, `train`, `sweep`, `tune` and `evaluate` share. None reads a file."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

from dgtf.data.index import Index, Row, commonest, fold
from dgtf.errors import abridge
from dgtf.findings import Finding

_IMBALANCE = 5
_EXAMPLES = 10
_RENAME = "If they are the same classes, rename them in a description file (docs/data.md#several-sites)."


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
            "shared_groups", f"Groups in several domains, so that a target is not wholly unseen: {len(shared)}.", shared
        ),
    ]


def duplicate_findings(pictures: Iterable[tuple[str, Row]]) -> Iterator[Finding]:
    """`pictures` has each row behind its fingerprint."""
    copies = [rows for rows in _grouped(pictures) if len(rows) > 1]
    kinds = {
        ("copies_in_domains", "in several domains, which inflates target scores"): [
            rows for rows in copies if len({row.domain for row in rows}) > 1
        ],
        ("copies_in_splits", "in several splits, which inflates validation"): [
            rows for rows in copies if len({row.split for row in rows}) > 1
        ],
        ("copies_in_classes", "under several classes"): [
            rows for rows in copies if len({fold(row.label) for row in rows}) > 1
        ],
        ("copies_unsplit", "in one domain, which dgtf's own split may part"): [
            rows for rows in copies if {(row.domain, row.split) for row in rows} == {(rows[0].domain, "")}
        ],
    }
    for (kind, words), found in kinds.items():
        details = [" = ".join(row.path for row in rows[:4]) for rows in found]
        yield from _found(kind, f"Images with duplicates {words}: {len(found)}.", details)


def overlap_findings(tested: Index, twins: list[str | None], remark: str) -> Iterator[Finding]:
    """`twins` has, for each row, the path of the same picture among those that the model has seen."""
    pairs = [(row, twin) for row, twin in zip(rows_of(tested), twins, strict=True) if twin is not None]
    domains = abridge(sorted({row.domain for row, _ in pairs}))
    summary = (
        f"{len(pairs)} of {len(tested)} images, in {domains}, are ones that the model was trained or validated on."
    )
    yield from _found("overlap", f"{summary} {remark}", [f"{row.path} = {twin}" for row, twin in pairs])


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
