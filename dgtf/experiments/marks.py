"""Which of its images a run got right. No TensorFlow: a sweep's verdict needs this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dgtf.data.index import Index
from dgtf.data.protocol import label_numbers
from dgtf.evaluation import intervals
from dgtf.evaluation.archives import read_arrays
from dgtf.evaluation.intervals import Interval
from dgtf.runs import Run


@dataclass(frozen=True)
class Marks:
    """Images of classes that the model has. `correct` is 1 or 0, or a mean over several runs."""

    rows: Index
    labels: np.ndarray
    correct: np.ndarray

    @classmethod
    def of(cls, rows: Index, classes: list[str], logits: np.ndarray) -> Self:
        labels = label_numbers(rows.labels, classes)
        return cls(rows, labels, (logits.argmax(axis=1) == labels).astype(float))[labels >= 0]

    @classmethod
    def stored(cls, run: Run, role: str) -> Self | None:
        """Of "validation" or "target". None if the run does not have each image's answer."""
        if not run.outputs_file.exists():
            return None
        rows, answers = run.rows(role), getattr(read_arrays(run.outputs_file, _Roles), role)
        is_same = rows.paths.tolist() == answers.paths.tolist()
        return cls.of(rows, run.result["classes"], answers.outputs.logits) if is_same else None

    @classmethod
    def counted(cls, run: Run, role: str) -> Self:
        """From the recalls: the right number in each class and domain, but not the right images."""
        rows, classes = run.rows(role), run.result["classes"]
        labels, correct = label_numbers(rows.labels, classes), np.zeros(len(rows))
        for domain in rows.domain_names:
            own = np.flatnonzero(rows.domains == domain)
            for name, recall in run.result["domains"][domain]["recall"].items():
                members = own[labels[own] == classes.index(name)]
                correct[members[: round(recall * len(members))]] = 1
        return cls(replace(rows, groups=np.full(len(rows), "", object)), labels, correct)[labels >= 0]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.rows[rows], self.labels[rows], self.correct[rows])

    def at(self, domain: str) -> Self:
        return self[self.rows.domains == domain]

    def score(self, metric: str = "accuracy", *, by_domain: bool = False) -> Interval:
        """With `by_domain`, the domains count equally, as targets do."""
        strata = [self.rows.domains] * by_domain + [self.labels] * (metric == "balanced_accuracy")
        return intervals.accuracy(self.correct, self.rows.groups, strata)


def mean_of(runs: Sequence[Marks]) -> Marks:
    """Of runs on the same images."""
    return replace(runs[0], correct=np.mean([marks.correct for marks in runs], axis=0))


def are_of_same_images(runs: Sequence[Marks]) -> bool:
    return all(np.array_equal(marks.rows.paths, runs[0].rows.paths) for marks in runs)


def gain(pairs: Sequence[tuple[Marks, Marks]], metric: str) -> Interval:
    """The first of each pair's score minus the second's, image by image. The pairs count equally."""
    parts = [
        (own.correct - other.correct, own.rows.groups, np.full(len(own), number), own.rows.domains, own.labels)
        for number, (own, other) in enumerate(pairs)
    ]
    gains, groups, *strata, labels = map(np.concatenate, zip(*parts, strict=True))
    return intervals.difference(gains, groups, strata + [labels] * (metric == "balanced_accuracy"))


# As much of a run's outputs file as is read here.
@dataclass(frozen=True)
class _Logits:
    logits: np.ndarray


@dataclass(frozen=True)
class _Answers:
    paths: np.ndarray
    outputs: _Logits


@dataclass(frozen=True)
class _Roles:
    validation: _Answers
    target: _Answers
