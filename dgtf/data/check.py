"""A whole data set, looked over before training: counts, findings and a contact sheet."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from dgtf.data.decoding import decode
from dgtf.data.fingerprints import fingerprint_files
from dgtf.data.index import Index
from dgtf.data.inspection import duplicate_findings, name_findings, rows_of
from dgtf.data.protocol import select_sources
from dgtf.data.sheets import contact_sheet
from dgtf.errors import InputError
from dgtf.findings import Finding
from dgtf.recipe.schema import DataSettings

_SHEET_CLASSES, _SHEET_DOMAINS, _CELL = 20, 40, 72


@dataclass(frozen=True)
class DataReport:
    classes: list[str]
    counts: np.ndarray  # Classes by domains.
    findings: list[Finding]
    sheet: Image.Image | None


def check_data(index: Index) -> DataReport:
    classes, cells = sorted(set(index.labels)), Counter(zip(index.labels, index.domains, strict=True))
    counts = np.array([[cells[name, domain] for domain in index.domain_names] for name in classes])
    read = list(zip(fingerprint_files(index.files), rows_of(index), strict=True))
    is_readable = np.array([isinstance(each, str) for each, _ in read])
    findings = [
        *_refusals(index, [f"{row.path}: {why}" for why, row in read if not isinstance(why, str)]),
        *name_findings(index),
        *duplicate_findings((each, row) for each, row in read if isinstance(each, str)),
    ]
    return DataReport(classes, counts, findings, _sheet(index[is_readable], classes) if is_readable.any() else None)


def _refusals(index: Index, broken: list[str]) -> Iterator[Finding]:
    if broken:
        summary = f"Unreadable images: {len(broken)}. Fix them, or set data.skip_broken=true."
        yield Finding("unreadable", summary, broken, stops_training=True)
    try:
        select_sources(index, DataSettings())
    except InputError as error:
        yield Finding("refused", "Training would refuse this data.", [str(error)], stops_training=True)


def _sheet(index: Index, classes: list[str]) -> Image.Image:
    """A row for each domain, and a column for each class, in the table's order."""
    first = dict(zip(zip(index.domains[::-1], index.labels[::-1], strict=True), index.paths[::-1], strict=True))
    shown = [name for name in classes if name in set(index.labels)][:_SHEET_CLASSES]

    def thumbnail(domain: str, name: str) -> np.ndarray | None:
        if (domain, name) not in first:
            return None
        return np.asarray(ImageOps.pad(Image.fromarray(decode(index.root / first[domain, name])), (_CELL, _CELL)))

    domains = sorted({domain for domain, name in first if name in shown})[:_SHEET_DOMAINS]
    return contact_sheet({domain: [thumbnail(domain, name) for name in shown] for domain in domains}, _CELL, shown)
