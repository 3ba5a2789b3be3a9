"""What in a data set would stop training, or make its scores mislead."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dgtf import progress
from dgtf.data.decoding import UnreadableImage, decode
from dgtf.data.index import Index, commonest, fold, renamed
from dgtf.data.protocol import select_sources
from dgtf.data.sheets import contact_sheet
from dgtf.errors import InputError, abridge
from dgtf.recipe.schema import DataSettings

_IMBALANCE = 5
_EXAMPLES = 10
_SHEET_CLASSES, _SHEET_DOMAINS, _CELL = 20, 40, 72


@dataclass(frozen=True)
class Finding:
    summary: str
    details: list[str]
    stops_training: bool = False


@dataclass(frozen=True)
class DataReport:
    classes: list[str]
    counts: np.ndarray  # Classes by domains.
    findings: list[Finding]
    sheet: Image.Image | None


def check_data(index: Index) -> DataReport:
    classes, cells = sorted(set(index.labels)), Counter(zip(index.labels, index.domains, strict=True))
    counts = np.array([[cells[name, domain] for domain in index.domain_names] for name in classes])
    digests = _digests(index.files)
    is_readable = np.array([isinstance(digest, bytes) for digest in digests])
    broken = [f"{path}: {why}" for path, why in zip(index.paths, digests, strict=True) if isinstance(why, str)]
    findings = [
        Finding(f"Unreadable images: {len(broken)}. Fix them, or set data.skip_broken=true.", broken, True),
        Finding("Training would refuse this data.", _refusals(index), True),
        *_class_findings(index),
        *_duplicate_findings(index[is_readable], [digest for digest in digests if isinstance(digest, bytes)]),
    ]
    sheet = _sheet(index[is_readable], classes) if is_readable.any() else None
    return DataReport(classes, counts, [finding for finding in findings if finding.details], sheet)


def _refusals(index: Index) -> list[str]:
    try:
        select_sources(index, DataSettings())
    except InputError as error:
        return [str(error)]
    return []


def _class_findings(index: Index) -> Iterator[Finding]:
    spellings = _grouped(map(fold, sorted(set(index.labels))), sorted(set(index.labels)))
    yield Finding(
        "Some class names differ only in case or spacing.",
        [" and ".join(map(repr, names)) for names in spellings if len(names) > 1],
    )
    labels = renamed(index.labels, commonest(index.labels))
    by_domain = {domain: Counter(labels[index.domains == domain]) for domain in index.domain_names}
    missing = {domain: sorted(set(labels) - set(counts)) for domain, counts in by_domain.items()}
    yield Finding(
        "Some classes are missing from a domain, so a model can take the domain for the class.",
        [f"{domain} lacks {abridge(names)}" for domain, names in missing.items() if names],
    )
    extremes = {domain: (counts.most_common()[0], counts.most_common()[-1]) for domain, counts in by_domain.items()}
    yield Finding(
        "Classes are imbalanced. Use data.balance_classes and balanced accuracy, as the custom_ recipes do.",
        [
            f"{domain} has {most} of {common} and {least} of {rare}"
            for domain, ((common, most), (rare, least)) in extremes.items()
            if most >= _IMBALANCE * least
        ],
    )
    groups = [rows for rows in _grouped(index.groups, range(len(index))) if index.groups[rows[0]]]
    shared = [index.groups[rows[0]] for rows in groups if len(set(index.domains[rows])) > 1]
    yield Finding(
        f"Groups in several domains, so that a target is not wholly unseen: {len(shared)}.", shared[:_EXAMPLES]
    )


def _duplicate_findings(index: Index, digests: list[bytes]) -> Iterator[Finding]:
    copies = [index[rows] for rows in _grouped(digests, range(len(index))) if len(rows) > 1]
    kinds = {
        "in several domains, which inflates target scores": [each for each in copies if len(set(each.domains)) > 1],
        "in several splits, which inflates validation": [each for each in copies if len(set(each.splits)) > 1],
        "under several classes": [each for each in copies if len(set(map(fold, each.labels))) > 1],
        "in one domain, which dgtf's own split may part": [
            each for each in copies if len(set(each.domains)) == 1 and set(each.splits) == {""}
        ],
    }
    for kind, found in kinds.items():
        details = [" = ".join(each.paths[:4]) for each in found[:_EXAMPLES]]
        yield Finding(f"Images with duplicates {kind}: {len(found)}.", details)


def _grouped(keys: Iterable[Hashable], values: Iterable) -> list[list]:
    groups = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        groups[key].append(value)
    return list(groups.values())


def _digests(paths: list[Path]) -> list[bytes | str]:
    """A hash of each image's pixels, so that a copy in another lossless format is found; or why it has none."""

    def digest(path: Path) -> bytes | str:
        try:
            pixels = decode(path)
        except UnreadableImage as error:
            return str(error)
        return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).digest()

    digests: list[bytes | str] = []
    with progress.task("Reading images", len(paths)) as advance, ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(paths), 256):
            digests.extend(pool.map(digest, paths[start : start + 256]))
            advance(len(digests) - start)
    return digests


def _sheet(index: Index, classes: list[str]) -> Image.Image:
    """A row for each domain, and a column for each class, in the table's order."""
    first = dict(zip(zip(index.domains[::-1], index.labels[::-1], strict=True), index.paths[::-1], strict=True))
    shown = [name for name in classes if name in set(index.labels)][:_SHEET_CLASSES]

    def thumbnail(domain: str, name: str) -> np.ndarray | None:
        if (domain, name) not in first:
            return None
        return np.asarray(ImageOps.pad(Image.fromarray(decode(index.root / first[domain, name])), (_CELL, _CELL)))

    domains = sorted({domain for domain, name in first if name in shown})[:_SHEET_DOMAINS]
    return contact_sheet({domain: [thumbnail(domain, name) for name in shown] for domain in domains}, _CELL)
