"""A whole data set, looked over before training: counts, findings and a contact sheet."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from dgtf.data.checks.copies import first_copies
from dgtf.data.checks.fingerprints import Print, read_prints
from dgtf.data.checks.inspection import duplicate_findings, name_findings, passed_over_findings, rows_of
from dgtf.data.index import Index
from dgtf.data.pixels.decoding import decode
from dgtf.data.pixels.scaling import find_scale, misfits_by_domain
from dgtf.data.pixels.sheets import contact_sheet
from dgtf.data.protocol import select_sources
from dgtf.errors import InputError
from dgtf.findings import Finding
from dgtf.recipe.schema import DataSettings
from dgtf.settings.scale import Scale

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
    scale = find_scale(index)
    prints = read_prints(index.files, scale)
    is_readable = np.array([isinstance(each, Print) for each in prints])
    broken = [f"{path}: {why}" for path, why in zip(index.paths, prints, strict=True) if not isinstance(why, Print)]
    findings = [
        *_refusals(index, broken),
        *passed_over_findings(index.passed_over),
        *misfits_by_domain(index, scale),
        *name_findings(index),
        *duplicate_findings(first_copies(index.files, prints, scale), rows_of(index)),
    ]
    sheet = _sheet(index[is_readable], classes, scale) if is_readable.any() else None
    return DataReport(classes, counts, findings, sheet)


def _refusals(index: Index, broken: list[str]) -> Iterator[Finding]:
    if broken:
        summary = f"Unreadable images: {len(broken)}. Fix them, or set data.skip_broken=true."
        yield Finding("unreadable", summary, broken, stops_training=True)
    try:
        select_sources(index, DataSettings())
    except InputError as error:
        yield Finding("refused", "Training would refuse this data.", [str(error)], stops_training=True)


def _sheet(index: Index, classes: list[str], scale: Scale) -> Image.Image:
    """A row for each domain, and a column for each class, in the table's order."""
    first = dict(zip(zip(index.domains[::-1], index.labels[::-1], strict=True), index.paths[::-1], strict=True))
    shown = [name for name in classes if name in set(index.labels)][:_SHEET_CLASSES]

    def thumbnail(domain: str, name: str) -> np.ndarray | None:
        if (domain, name) not in first:
            return None
        image = Image.fromarray(decode(index.root / first[domain, name], scale))
        return np.asarray(ImageOps.pad(image, (_CELL, _CELL)))

    domains = sorted({domain for domain, name in first if name in shown})[:_SHEET_DOMAINS]
    return contact_sheet({domain: [thumbnail(domain, name) for name in shown] for domain in domains}, _CELL, shown)
