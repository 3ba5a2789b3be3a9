"""Holding a copy of a benchmark to what the benchmark is."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np

from dgtf.data.index import Index, fold, renamed
from dgtf.data.known.benchmarks import BENCHMARKS, Benchmark
from dgtf.data.pixels.decoding import UnreadableImage, read_picture
from dgtf.errors import InputError, abridge

log = logging.getLogger(__name__)


def as_benchmark(index: Index, dataset: str) -> Index:
    """Gives a benchmark its official domain names, and notes how the data differs from the recipe's `dataset`."""
    notes = []
    if dataset in BENCHMARKS and (differences := _differences(index, BENCHMARKS[dataset])):
        benchmark = BENCHMARKS[dataset]
        if dataset == "mini_domainnet" and _exceeds(index, benchmark):
            raise InputError(
                f"{index.root} has more than mini-DomainNet: {differences}. The lists in splits_mini define it. "
                f"{benchmark.where}. To train on this data as it is, add --set data.dataset=own."
            )
        notes.append(
            f"The data is not {benchmark.title} as published, so the scores cannot be compared: {differences}. "
            "For data of your own, set data.dataset=own."
        )
    for benchmark in BENCHMARKS.values():
        official = {fold(domain): domain for domain in benchmark.domains}
        is_recognised = set(map(fold, index.domain_names)) == set(official)
        if is_recognised:  # Copies spell the domains differently. Results should not.
            names = {domain: official[fold(domain)] for domain in index.domain_names}
            index = replace(index, domains=renamed(index.domains, names), is_benchmark=True)
        if (is_recognised or benchmark is BENCHMARKS.get(dataset)) and (damaged := _damaged(index, benchmark)):
            notes.append(f"Skipped {abridge(damaged)}, which is unreadable in Dassl's copy, and which Dassl skips too.")
            index = index[~np.isin(index.paths, damaged)]
    for note in notes:
        log.warning("%s", note)
    return replace(index, notes=tuple(notes), is_benchmark=index.is_benchmark or dataset in BENCHMARKS)


def _differences(index: Index, benchmark: Benchmark) -> str:
    counts = {fold(domain): count for domain, count in Counter(index.domains).items()}
    differences = []
    if set(counts) != set(map(fold, benchmark.domains)):
        differences.append(f"its domains are {abridge(index.domain_names, 8)}, not {abridge(benchmark.domains)}")
    if (classes := _class_count(index)) != benchmark.classes:
        differences.append(f"it has {classes} classes, not {benchmark.classes}")
    for domain, expected in zip(benchmark.domains, benchmark.images, strict=True):
        removed = sum(name.startswith(f"{domain}/") for name in benchmark.damaged)  # Some copies do without them.
        if not expected - removed <= (count := counts.get(fold(domain), expected)) <= expected:
            differences.append(f"{domain} has {count:,} images, not {expected:,}")
    return "; ".join(differences)


def _exceeds(index: Index, benchmark: Benchmark) -> bool:
    extra_domains = set(map(fold, index.domain_names)) - set(map(fold, benchmark.domains))
    return bool(extra_domains) or _class_count(index) > benchmark.classes


def _class_count(index: Index) -> int:
    return len(set(map(fold, set(index.labels))))


def _damaged(index: Index, benchmark: Benchmark) -> list[str]:
    """Only where they really cannot be read: other copies have them whole."""
    damaged = []
    for path in index.paths if benchmark.damaged else ():
        if path.endswith(benchmark.damaged):
            try:
                read_picture(index.root / path)
            except UnreadableImage:
                damaged.append(path)
    return damaged
