"""Scoring any model on labelled images, alone or against another."""

from dataclasses import asdict, dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from dgtf.data.checks.copies import find_copies
from dgtf.data.checks.inspection import shared_group_findings
from dgtf.data.index import Index, joined
from dgtf.data.protocol import in_groups_of, label_numbers, test_rows, with_copies_grouped
from dgtf.data.readers.memory import Data, address_of
from dgtf.deploy.models import Model, open_model
from dgtf.deploy.prediction import probabilities_of
from dgtf.errors import InputError, abridge
from dgtf.evaluation import intervals
from dgtf.evaluation.audit import audit, seen_as
from dgtf.evaluation.intervals import Interval
from dgtf.evaluation.scores import score, score_by_domain
from dgtf.evaluation.wording import points, stated
from dgtf.findings import Finding, warn_of
from dgtf.networks.classifier import Classifier
from dgtf.runs import Run
from dgtf.sites.images import UNLABELLED_SAMPLE, SiteRows, for_model, read_labels, sample
from dgtf.sites.sampling import weights_of
from dgtf.text import metric_name


def evaluate(
    model: str | Path | Classifier,
    data: Data,
    *,
    target: str | None = None,
    against: str | Path | Classifier | None = None,
    timeout: float = 30.0,
) -> dict[str, Any]:
    """Scores a model on labelled data: on every image, or on `target`'s as training would test it.

    `model` and `against` are as for `predict`. Classes are renamed, merged and dropped as they were for the model's
    training. A model in its run folder is not scored on pictures that it has seen. docs/sites.md has the result's keys.

    Example:
        result = dgtf.evaluate("runs/site", "checked/", against="runs/pacs")
        print(result["summary"], result["against"]["summary"])
    """
    data = address_of(data)
    site = read_labels(data)
    if target is not None:
        site = SiteRows(*(test_rows(each, site.labelled.find_domain(target, "target")) for each in site))
    opened, other = open_model(model, timeout), None if against is None else open_model(against, timeout)
    (rows, unlabelled), classes = for_model(site, data, opened.class_names, opened.class_mapping), opened.class_names
    for each, name in ((opened, "model"), (other, "other model")):
        if each and (label_numbers(rows.labels, each.class_names) < 0).all():
            raise InputError(
                f"No class of {data} is one of the {name}'s: {abridge(each.class_names, 20)}. "
                "Rename them in a description file (see docs/data.md)."
            )
    probabilities, unreadable = probabilities_of(opened, rows.files)
    if not len(rows := rows[_are_read(rows, unreadable)]):
        raise InputError(f"No labelled image of {data} can be read: {abridge(list(set(unreadable.values())))}.")
    run, labels = Run.holding(model), label_numbers(rows.labels, classes)
    copies, twins = find_copies(rows.files, opened.scale), seen_as(run, rows.files) if run else None
    audited = audit(run, rows, labels, probabilities, classes, opened.scale, copies=copies, twins=twins)

    grouped = with_copies_grouped(rows, copies)
    tested = _Tested(grouped, labels, probabilities, label_weights(opened, rows, probabilities, unlabelled))
    is_new, shared = unseen_rows(run, rows, twins) if run and twins else (np.ones(len(rows), bool), [])
    warn_of(shared)
    audited["findings"] += map(asdict, shared)
    if has_new := (is_new & (labels >= 0)).any():
        tested = tested[is_new]
    metric = run.result["metric"] if run else "balanced_accuracy"
    result = {**_scores(tested[tested.labels >= 0], classes, metric), **audited, "against": None}
    if not has_new:
        result["summary"] += " The model has seen them all, so that says nothing of new images."
    if other:
        result["against"], more = _compared(tested, other, Run.holding(against), metric)
        unreadable |= more
    return {**result, "unreadable": unreadable}


@dataclass(frozen=True)
class _Tested:
    rows: Index
    labels: np.ndarray
    probabilities: np.ndarray
    weights: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "_Tested":
        return _Tested(*(column[rows] for column in vars(self).values()))

    @property
    def guesses(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1)

    def score(self, metric: str = "accuracy") -> Interval:
        strata = intervals.strata_of(metric, self.labels)
        return intervals.accuracy(self.guesses == self.labels, self.rows.groups, strata, self.weights)


def _are_read(rows: Index, unreadable: dict[str, str]) -> np.ndarray:
    return np.array([str(path) not in unreadable for path in rows.files], bool)


def unseen_rows(run: Run, rows: Index, twins: list[str | None]) -> tuple[np.ndarray, list[Finding]]:
    """Which are new to the run, both as pictures and in their group, such as a patient. `twins` are from `seen_as`."""
    met = reduce(joined, map(run.rows, ("train", "validation", "site")))
    is_new = np.array([twin is None for twin in twins], bool)
    is_shared = in_groups_of(rows, met) & is_new
    return is_new & ~is_shared, list(shared_group_findings(rows[is_new], met, left_out=int(is_shared.sum())))


def label_weights(model: Model, rows: Index, probabilities: np.ndarray, unlabelled: Index) -> np.ndarray:
    """Labels that `dgtf label` asked for stand for the blank rows of their domain too."""
    weights = np.ones(len(rows))
    for name in set(rows.domains) & set(unlabelled.domains):
        own, rest = rows.domains == name, unlabelled[unlabelled.domains == name]
        others = probabilities_of(model, sample(rest, UNLABELLED_SAMPLE).files)[0]
        weights[own] = weights_of(probabilities[own].argmax(axis=1), others.argmax(axis=1), len(rest))
    return weights


def _scores(tested: _Tested, classes: list[str], metric: str) -> dict[str, Any]:
    labels, probabilities, weights, guesses = tested.labels, tested.probabilities, tested.weights, tested.guesses
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (labels, guesses), 1)
    headline, auroc = tested.score(metric), None
    if len(classes) == len(set(labels)) == 2:
        odds = np.log(probabilities[:, 1] + 1e-38) - np.log(probabilities[:, 0] + 1e-38)  # Either may round to 1.
        auroc = asdict(intervals.auroc(odds, labels == 1, tested.rows.groups, weights))
    return {
        "summary": f"{metric_name(metric).capitalize()}: {stated(headline)}.",
        "metric": metric,
        "score": asdict(headline),
        **score(labels, probabilities, classes, weights),
        "classes": {
            name: {
                role: asdict(tested[own].score()) if own.any() else None
                for role, own in (("recall", labels == number), ("precision", guesses == number))
            }
            for number, name in enumerate(classes)
        },
        "confusion": {
            name: {classes[guess]: int(row[guess]) for guess in np.flatnonzero(row)}
            for name, row in zip(classes, counts, strict=True)
        },
        "auroc": auroc,
        "domains": score_by_domain(labels, probabilities, tested.rows.domains, classes, weights),
    }


def _compared(tested: _Tested, other: Model, run: Run | None, metric: str) -> tuple[dict[str, Any], dict[str, str]]:
    """Image by image, on those that neither has seen. A model gets every image wrong of a class that it lacks."""
    if run:
        tested = tested[unseen_rows(run, tested.rows, seen_as(run, tested.rows.files))[0]]
    probabilities, unreadable = probabilities_of(other, tested.rows.files)
    tested = tested[_are_read(tested.rows, unreadable)]
    labels = label_numbers(tested.rows.labels, other.class_names)
    if not (is_known := (tested.labels >= 0) | (labels >= 0)).any():
        raise InputError("The other model has seen all of these images, so they cannot compare the two. Give new ones.")
    marks = tested.guesses == tested.labels, probabilities.argmax(axis=1) == labels
    ours, theirs = (each[is_known].astype(float) for each in marks)
    tested = tested[is_known]
    names = np.where(tested.labels >= 0, tested.labels, -1 - labels[is_known])
    design = tested.rows.groups, intervals.strata_of(metric, names), tested.weights
    gain, their_score = intervals.difference(ours - theirs, *design), intervals.accuracy(theirs, *design)
    wins, losses = int((ours > theirs).sum()), int((ours < theirs).sum())
    verdict = "better" if gain.low > 0 else "worse" if gain.high < 0 else "unclear"
    summary = (
        f"The other model scores {stated(their_score)}. "
        + ("These images cannot tell the two apart" if verdict == "unclear" else f"This one is {verdict}")
        + f": {points(gain)}. It alone is right on {wins:,}, and the other alone on {losses:,}."
    )
    found = {"score": asdict(their_score), "gain": asdict(gain), "wins": wins, "losses": losses}
    return {"summary": summary, "verdict": verdict, **found}, unreadable
