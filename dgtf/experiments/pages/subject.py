"""A run as a report reads it. Each part is loaded once, and only if something shows it."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from dgtf.data.index import Index
from dgtf.data.opening import open_data
from dgtf.errors import InputError
from dgtf.evaluation.evidence import Evidence, RunEvidence
from dgtf.evaluation.stored import run_evidence
from dgtf.experiments.figures import Figures
from dgtf.experiments.marks import Marks
from dgtf.networks.classifier import Classifier
from dgtf.recipe.loading import locate
from dgtf.runs import Run


class Data:
    """The images of a report's runs, at `moved_to` if they are no longer where the runs found them."""

    def __init__(self, moved_to: str | Path | None) -> None:
        self.moved_to = moved_to
        self._moved = None if moved_to is None else open_data(locate(moved_to))
        self.root = None if self._moved is None else self._moved.root
        self._groups: dict[str, dict[str, str]] = {}

    def unrecorded_groups(self, run: Run) -> dict[str, str]:
        """Each path's group, for a run from before groups were recorded, if its data can still be read."""
        if "group" in run.split.get("columns", ()):
            return {}
        address = run.recipe["data"]["path"]
        if address not in self._groups:
            self._groups[address] = {}
            with suppress(InputError):
                self._groups[address] = _groups_in(self._moved or (open_data(address) if address else None))
        return self._groups[address]


def _groups_in(index: Index | None) -> dict[str, str]:
    return {path: group for path, group in zip(index.paths, index.groups, strict=True) if group} if index else {}


class Subject:
    def __init__(self, run: Run, data: Data) -> None:
        self.run, self.data, self.result = run, data, run.result
        self.classes: list[str] = run.result["classes"]
        self.is_adapted = run.result.get("adaptation") is not None

    @cached_property
    def evidence(self) -> RunEvidence:
        return run_evidence(self.run, self.data.root)

    @cached_property
    def classifier(self) -> Classifier:
        return self.run.load_classifier()

    @cached_property
    def figures(self) -> Figures:
        return Figures(self.run.path, data=self.data.moved_to)

    @cached_property
    def _groups(self) -> dict[str, str]:
        return self.data.unrecorded_groups(self.run)

    def grouped(self, rows: Index) -> Index:
        if not self._groups:
            return rows
        return replace(rows, groups=np.array([self._groups.get(path, "") for path in rows.paths], object))

    def marks(self, role: str) -> Marks:
        """The network is run only where groups need it: for lone images, the recalls say all that an interval needs."""
        with suppress(InputError):
            if (stored := Marks.stored(self.run, role)) is not None:
                return replace(stored, rows=self.grouped(stored.rows))
            if any(self.grouped(self.run.rows(role)).groups):
                return self.marks_of(getattr(self.evidence, role))
        return Marks.counted(self.run, role)

    def marks_of(self, evidence: Evidence) -> Marks:
        return Marks.of(self.grouped(evidence.rows), self.classes, evidence.outputs.logits)
