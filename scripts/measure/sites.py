"""Measures `shift` and `adapt` at each run's target, in points of balanced accuracy on other images of that site.

python scripts/measure/sites.py runs/waste/custom_probe/*/seed0
"""

import argparse
import csv
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dgtf.data.batches import Examples
from dgtf.evaluation.calibration import fit_reference
from dgtf.evaluation.outputs import Outputs
from dgtf.evaluation.reference import Reference
from dgtf.evaluation.shift import distance_and_limit
from dgtf.evaluation.stored import run_evidence
from dgtf.runs import Run
from dgtf.sites.adapting import origin_of
from dgtf.sites.images import UNLABELLED_SAMPLE
from dgtf.sites.labelled import with_labels
from dgtf.sites.sampling import pick
from dgtf.sites.unlabelled import Change, without_labels

SHIFT_IMAGES, SITE_IMAGES, LABELS = 32, 128, 40
_SHIFT_DRAWS, _MOST_CANDIDATES, _MOST_TESTED = 100, 600, 400


class Site:
    def __init__(self, run: Run) -> None:
        self.run, self.random, self.evidence = run, np.random.default_rng(0), run_evidence(run)
        classifier, target = run.load_classifier(), self.evidence.target
        self.classifier = classifier
        self.origin = origin_of(run, classifier, self.evidence, None, labelled=True)
        kept = self.random.permutation(np.flatnonzero(target.labels >= 0))[: 2 * _MOST_CANDIDATES]
        self.images, self.outputs = Examples.for_classifier(target.rows[kept], classifier), target.outputs[kept]
        self.labels, self.classes = self.images.labels, len(classifier.class_names)

    def noticed(self) -> float:
        return self._alarms(self.evidence.reference, self.outputs, np.zeros(len(self.labels)), SHIFT_IMAGES)

    def false_alarms(self) -> dict[str, float]:
        """On source images that neither the network nor the reference was fitted to."""
        fitted, sources = self.evidence.validation, self.origin.sources
        if self.run.result["steps"]:
            fitted, unused = (fitted[rows] for rows in np.array_split(self.random.permutation(len(fitted)), 2))
            outputs, labels, domains = unused.outputs, unused.labels, unused.rows.domains
        else:  # A probe's network has met none of its training images.
            kept, rows = np.array_split(self.random.permutation(len(sources.labels)), 2)
            outputs, labels, domains = sources.outputs[rows], sources.labels[rows], sources.domains[rows]
            half: dict[str, Any] = {name: getattr(sources, name)[kept] for name in ("labels", "domains", "outputs")}
            sources = replace(sources, **half)
        reference = fit_reference(self.classifier, fitted.rows, fitted.outputs, (), trained=sources).reference
        return {
            "alarms_one_source": self._alarms(reference, outputs, domains, SHIFT_IMAGES),
            "alarms_one_class": self._alarms(reference, outputs, labels, SHIFT_IMAGES),
            "alarms_copies": self._alarms(reference, outputs, domains, 4),  # Copies count once.
        }

    def gain_without_labels(self, main_classes: int) -> float:
        """Two main classes are 90% of a site, and one is all of it. The score is the mean of their recalls."""
        pool, tested = self._halves()
        main = self.random.permutation(np.unique(self.labels))[:main_classes]
        is_main = np.isin(self.labels[pool], main)
        chosen = pool[is_main][: SITE_IMAGES if main_classes != 2 else SITE_IMAGES * 9 // 10]
        chosen = np.r_[chosen, pool[~is_main][: len(chosen) // 9 if main_classes == 2 else 0]]
        change = without_labels(self.origin, self.images[chosen], self.outputs[chosen])
        before, after = self._scores(change, tested[np.isin(self.labels[tested], main)])
        return after - before

    def with_labels(self) -> tuple[float, bool]:
        """The gain, and whether the interval that `adapt` prints holds the score."""
        pool, tested = self._halves()
        outputs, seed = self.outputs[pool], int(self.random.integers(2**31))
        picked = pool[pick(outputs.logits.argmax(axis=1), outputs.embedding, np.zeros(len(pool), bool), LABELS, seed)]
        blank = self.random.permutation(np.setdiff1d(pool, picked))
        rows = np.r_[picked, blank[:UNLABELLED_SAMPLE]]
        site = replace(self.images[rows], labels=np.where(np.isin(rows, picked), self.labels[rows], -1))
        counts = {"blank_rows": len(blank), "classes": self.classes}
        change, estimate = with_labels(self.origin, site, self.outputs[rows], metric="balanced_accuracy", **counts)
        before, after = self._scores(change, tested)
        printed = estimate and (estimate.before if change.refusal else estimate.after)
        return after - before, bool(printed and printed.low <= after / 100 <= printed.high)

    def _halves(self) -> Iterator[np.ndarray]:
        pool, tested = np.array_split(self.random.permutation(len(self.labels)), 2)
        return iter((pool, tested[:_MOST_TESTED]))

    def _scores(self, change: Change, rows: np.ndarray) -> tuple[float, float]:
        after = self.origin.observe(self.images[rows]) if change.is_restyled else self.outputs[rows]
        if self.origin.statistics:
            self.origin.statistics.restore()
        after = change.correction(after) if change.correction else after
        return _balanced(self.outputs[rows], self.labels[rows]), _balanced(after, self.labels[rows])

    def _alarms(self, reference: Reference, outputs: Outputs, kinds: np.ndarray, count: int) -> float:
        """Each draw is from the images of one kind."""
        pools = [rows for kind in np.unique(kinds) if len(rows := np.flatnonzero(kinds == kind)) >= count]
        pools = pools or [np.arange(len(kinds))]  # No kind has enough.
        draws = (self.random.choice(pools[n % len(pools)], count, replace=False) for n in range(_SHIFT_DRAWS))
        return 100 * float(np.mean([np.greater(*distance_and_limit(reference, outputs[rows])) for rows in draws]))


def _balanced(outputs: Outputs, labels: np.ndarray) -> float:
    is_right = outputs.logits.argmax(axis=1) == labels
    return 100 * float(np.mean([is_right[labels == label].mean() for label in np.unique(labels)]))


def measure(run: Run, draws: int) -> dict[str, object]:
    site, result = Site(run), run.result
    figures = {"cost": 100 * (result["val_balanced_accuracy"] - result["target_balanced_accuracy"])}
    figures |= {"noticed": site.noticed(), **site.false_alarms()}
    if len(site.labels) >= 4 * LABELS:
        for name, count in {"even": site.classes, "two_classes": 2, "one_class": 1}.items():
            figures[f"gain_{name}"] = float(np.mean([site.gain_without_labels(count) for _ in range(draws)]))
        gains, holds = zip(*(site.with_labels() for _ in range(draws)), strict=True)
        figures |= {"gain_labels": float(np.mean(gains)), "interval_holds": 100 * float(np.mean(holds))}
    return {"recipe": result["recipe"], "site": result["target"], "draws": draws} | {
        name: round(value, 1) for name, value in figures.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--draws", type=int, default=10, help="of the images to adapt to")
    options = parser.parse_args()
    rows = [measure(Run.finished(path), options.draws) for path in options.runs]
    writer = csv.DictWriter(sys.stdout, max(map(list, rows), key=len), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


if __name__ == "__main__":
    main()
