"""A run as a report reads it, with a newly labelled site in place of its own target."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from dgtf.data.batches import Examples
from dgtf.data.checks import inspection
from dgtf.data.index import renamed
from dgtf.data.protocol import with_copies_grouped
from dgtf.deploy.models import KerasModel
from dgtf.errors import InputError
from dgtf.evaluation import intervals
from dgtf.evaluation.audit import audit, seen_as
from dgtf.evaluation.evidence import Evidence
from dgtf.evaluation.intervals import Interval
from dgtf.evaluation.outputs import Observer
from dgtf.evaluation.scores import mean_scores, score_by_domain
from dgtf.evaluation.stored import run_validation
from dgtf.experiments.marks import Marks
from dgtf.experiments.pages.subject import Data, Subject
from dgtf.findings import TARGET_AT_CHANCE, findings_in, learning_findings
from dgtf.runs import Run
from dgtf.sites.images import SiteRows, for_model
from dgtf.sites.scoring import label_weights, unseen_rows


def is_new_site(run: Run, rows: SiteRows) -> bool:
    """Otherwise they are the run's own images, which have moved."""
    own = run.rows("validation").paths
    return np.isin(own.astype(str), rows.labelled.paths.astype(str)).mean() < 0.5


@dataclass(frozen=True)
class _WeightedMarks(Marks):
    weights: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "_WeightedMarks":
        return _WeightedMarks(*(column[rows] for column in vars(self).values()))

    def score(self, metric: str = "accuracy", *, by_domain: bool = False) -> Interval:
        strata = [self.rows.domains] * by_domain + intervals.strata_of(metric, self.labels)
        return intervals.accuracy(self.correct, self.rows.groups, strata, self.weights)


class SiteSubject(Subject):
    """Its scores are those of `dgtf evaluate`."""

    def __init__(self, run: Run, site: SiteRows, data: str | Path) -> None:
        super().__init__(run, Data(None))
        classifier, known = self.classifier, run_validation(run)
        rows, unlabelled = for_model(site, data, self.classes, run.result.get("class_mapping"))
        examples = Examples.for_classifier(rows, classifier)
        copies, twins = examples.copies(), seen_as(run, examples.index.files)
        rows = with_copies_grouped(examples.index, copies)
        is_new, shared = unseen_rows(run, examples.index, twins)
        if not (is_new & (examples.labels >= 0)).any():
            raise InputError(f"{data} has no readable image of the model's classes that the run has not seen.")
        tested = known.with_target(rows, Observer(classifier)(examples, "Testing"), classifier.temperature).target
        answers = tested.labels, tested.probabilities, self.classes
        audited = audit(run, examples.index, *answers, classifier.scale, copies=copies, twins=twins)
        weights = label_weights(KerasModel(classifier), rows, tested.probabilities, unlabelled)[is_new]

        sources = {name: scores for name, scores in run.result["domains"].items() if scores["role"] == "validation"}
        names = {name: f"{name} (new)" if name in sources else name for name in rows.domain_names}
        tested = replace(tested, rows=replace(rows, domains=renamed(rows.domains, names)))[is_new]
        self.evidence, self._weights = replace(known, target=tested), dict(zip(tested.rows.paths, weights, strict=True))
        scores = score_by_domain(tested.labels, tested.probabilities, tested.rows.domains, self.classes, weights)
        self.result = {
            **run.result,
            **{f"target_{name}": value for name, value in mean_scores(scores.values()).items()},
            "target": ", ".join(scores),
            "target_seen_in_tuning": run.result["target_seen_in_tuning"] and run.result["target"] in scores,
            "domains": sources | {name: {"role": "target", **each} for name, each in scores.items()},
        }
        found = [
            *(each for each in findings_in(run.result) if each.kind not in (TARGET_AT_CHANCE, "overlap")),
            *learning_findings(self.result),
            *shared,
            *inspection.unreadable_findings("labelled", examples.unreadable),
        ]
        every = [*map(asdict, found), *audited["findings"]]
        self.result["findings"] = list({each["summary"]: each for each in every}.values())

    def marks(self, role: str) -> Marks:
        return self.marks_of(self.evidence.target) if role == "target" else super().marks(role)

    def marks_of(self, evidence: Evidence) -> Marks:
        marks = Marks.of(evidence.rows, self.classes, evidence.outputs.logits)
        weights = np.array([self._weights.get(path, 1.0) for path in marks.rows.paths])
        return _WeightedMarks(marks.rows, marks.labels, marks.correct, weights)
