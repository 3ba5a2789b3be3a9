"""A classifier's answers for labelled images."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from dgtf.data.index import Index
from dgtf.data.protocol import label_numbers
from dgtf.evaluation.abstention import Thresholds
from dgtf.evaluation.coverage import accuracy_by_coverage
from dgtf.evaluation.outputs import Outputs
from dgtf.evaluation.reference import Reference
from dgtf.evaluation.shift import FEWEST_IMAGES, Shift, find_shift


@dataclass(frozen=True)
class Evidence:
    """The answers for some labelled images. A label of -1 is a class that the model lacks."""

    rows: Index
    labels: np.ndarray
    outputs: Outputs
    probabilities: np.ndarray
    familiarity: np.ndarray

    @classmethod
    def of(cls, rows: Index, classes: list[str], outputs: Outputs, temperature: float, familiarity: np.ndarray) -> Self:
        probabilities = softmax(outputs.logits / temperature, axis=1) if len(outputs) else outputs.logits
        return cls(rows, label_numbers(rows.labels, classes), outputs, probabilities, familiarity)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @property
    def correct(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1) == self.labels

    def thresholds(self) -> Thresholds:
        """For validation images."""
        known = self[self.labels >= 0]
        return Thresholds.fit(known.probabilities.max(axis=1), known.correct, "validation")

    def coverage(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Coverage and accuracy under each way of choosing what to answer."""
        known = self[self.labels >= 0]
        scores = {"confidence": known.probabilities.max(axis=1), "familiarity": known.familiarity}
        return {name: accuracy_by_coverage(known.correct, each) for name, each in scores.items()}


@dataclass(frozen=True)
class RunEvidence:
    """`target` is empty if there is none. Validation's familiarity is cross-validated."""

    classes: list[str]
    reference: Reference
    validation: Evidence
    target: Evidence

    def with_target(self, rows: Index, outputs: Outputs, temperature: float) -> Self:
        familiarity = self.reference.familiarity(outputs)
        return replace(self, target=Evidence.of(rows, self.classes, outputs, temperature, familiarity))

    def shifts(self) -> dict[str, Shift]:
        """What `dgtf shift` finds in each target domain that has enough images."""
        sites = {name: self.target[self.target.rows.domains == name] for name in self.target.rows.domain_names}
        return {
            name: find_shift(self.reference, site.outputs, site.rows.files, self.classes)
            for name, site in sites.items()
            if len(site) >= FEWEST_IMAGES
        }
