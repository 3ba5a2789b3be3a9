"""What `adapt` says that it did, and what is known of the result."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dgtf.data.batches import Examples
from dgtf.errors import abridge
from dgtf.evaluation import intervals
from dgtf.evaluation.abstention import OperatingPoint
from dgtf.evaluation.evidence import Evidence
from dgtf.evaluation.intervals import Interval
from dgtf.evaluation.wording import counted, points, stated
from dgtf.sites.labelled import Estimate
from dgtf.sites.unlabelled import Change
from dgtf.text import metric_name

_ROOM = 0.05


@dataclass(frozen=True)
class Account:
    """`result` is the trained run's. The two kinds of evidence are validation's, before and now."""

    result: dict[str, Any]
    classes: list[str]
    site: Examples
    change: Change
    estimate: Estimate | None
    sources_before: Evidence
    sources_now: Evidence
    point: OperatingPoint

    @property
    def headline(self) -> str:
        count = int((self.site.labels >= 0).sum())
        images = counted(count, "labelled image") if count else counted(len(self.site), "unlabelled image")
        model, what = (
            f"This is the model of a run of {self.result['recipe']}",
            f"{images} from '{self.site.index.domains[0]}'",
        )
        if self.change.refusal:
            return f"{model}, unchanged. It was not adapted to {what}, since {self.change.refusal}."
        return (
            f"{model}, adapted to {what}. Use it at that site alone. No score of it is a domain generalization score."
        )

    def record(self) -> dict[str, Any]:
        estimate, is_applied = self.estimate, not self.change.refusal
        scores = {"sources_before": self._score(self.sources_before), "sources_now": self._score(self.sources_now)}
        if estimate:
            scores |= {"before": estimate.before, "after": estimate.after, "gain": estimate.gain}
        counts = np.bincount(self.site.labels[self.site.labels >= 0], minlength=len(self.classes))
        labels = dict(zip(self.classes, counts.tolist(), strict=True))
        pays = estimate and more_labels_pay(estimate, scores["sources_before"])
        lines = [self.headline, *(self._of_site(estimate, labels) if estimate else [self._without_scores()])]
        if is_applied:
            before, now = (stated(scores[name]) for name in ("sources_before", "sources_now"))
            lines += [
                f"On the sources' validation images, {self._metric} was {before}, and is now {now}.",
                self.point.summary,
            ]
        if estimate:
            lines.append(_advice(estimate, scores["sources_before"], pays=bool(pays)))
        return {
            "images": int(counts.sum()) or len(self.site),
            "applied": is_applied,
            "before": estimate and estimate.before.value,
            "after": estimate and estimate.after.value,
            "scores": {name: asdict(each) for name, each in scores.items()},
            "labels": labels,
            "more_labels_pay": pays,
            "summary": "\n".join(lines),
        }

    @property
    def _metric(self) -> str:
        return metric_name(self.result["metric"])

    def _score(self, evidence: Evidence) -> Interval:
        known = evidence[evidence.labels >= 0]
        return intervals.accuracy(
            known.correct, known.rows.groups, intervals.strata_of(self.result["metric"], known.labels)
        )

    def _without_scores(self) -> str:
        if (self.site.labels >= 0).any():
            return "Label images of the other classes too. If the site has none, the model is best left as it is."
        return "Without labels, its accuracy there is not known. Label some: `dgtf label` picks them."

    def _of_site(self, estimate: Estimate, labels: dict[str, int]) -> list[str]:
        now = "would be" if self.change.refusal else "is now"
        lines = [
            f"At the site, {self._metric} was {stated(estimate.before)}. "
            f"Cross-validated, it {now} {stated(estimate.after)}: {points(estimate.gain)}."
        ]
        if (new := self.classes[len(self.result["classes"]) :]) and not self.change.refusal:
            told = [f"{name} ({counted(labels[name], 'label')})" for name in new]
            lines.append(f"New classes: {abridge(told, 10)}.")
        if lacking := [name for name, count in labels.items() if not count]:
            lines.append(f"These classes had no labels, so the site's scores leave them out: {abridge(lacking, 10)}.")
        return lines


def more_labels_pay(estimate: Estimate, sources: Interval) -> bool:
    """What the model scored on its sources is about the most that a last layer can give."""
    return bool(sources.value - estimate.after.value > _ROOM)


def _advice(estimate: Estimate, sources: Interval, *, pays: bool) -> str:
    reach = 100 * (estimate.after.high - estimate.after.low) / 2
    narrower = f"narrow the interval from ±{reach:.0f} to about ±{reach / np.sqrt(2):.0f} points"
    if pays:
        return f"More labels are likely to pay. Twice as many would also {narrower}."
    return f"More labels are not likely to raise the score much. Twice as many would {narrower}."
