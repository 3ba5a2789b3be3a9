"""A run's page: can this model be used at the next site, and where does it fail?"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dgtf.errors import abridge
from dgtf.evaluation.intervals import Interval
from dgtf.evaluation.wording import stated
from dgtf.experiments import charts
from dgtf.experiments.marks import Marks
from dgtf.experiments.pages.failures import Failures
from dgtf.experiments.pages.pictures import Drawing, Picture, attack, drawings
from dgtf.experiments.pages.sections import Sections
from dgtf.experiments.pages.subject import Subject
from dgtf.findings import TARGET_AT_CHANCE, UNTRAINED, findings_in
from dgtf.text import metric_name, percent
from dgtf.training.planning.request import final_command

_SMALL_LOSS = 0.05
_TESTED = ("unseen", "checked")


class Site(NamedTuple):
    """`score` is None if no image could be scored. `recalls` are its classes', worst first."""

    name: str
    role: str
    score: Interval | None
    recalls: list[tuple[str, Interval]]
    calibration_error: float | None


def run_page(subject: Subject, sections: Sections, *, full: bool) -> dict[str, Any]:
    run, result, history = subject.run, subject.result, subject.run.history
    marks = {role: subject.marks(role) for role in ("validation", "target")}
    sites = sorted((_site(subject, name, marks) for name in result["domains"]), key=_worst_first)
    unseen = [site for site in sites if site.role in _TESTED and site.score]
    unfit = findings_in(result, *UNTRAINED, TARGET_AT_CHANCE)
    if subject.is_adapted:
        lead = findings_in(result, "adapted") + unfit
        answer, reasons = "", _adapted_reasons(result, marks["validation"], unseen)
    else:
        lead = unfit[:1]
        answer, reasons = _answer(result, marks, unseen)
    return {
        "title": result["recipe"],
        "result": result,
        "backbone": run.recipe["model"]["backbone"],
        "weights": run.recipe["model"].get("weights"),
        "metric": metric_name(result["metric"]),
        "is_adapted": subject.is_adapted,
        "answer": " ".join(finding.summary for finding in lead) or answer,
        "reasons": reasons,
        "command": final_command(run.recipe_file) if unseen and not (unfit or subject.is_adapted) else None,
        "findings": [finding for finding in findings_in(result) if finding.details or finding not in lead],
        "data_notes": result.get("data_notes", []),
        "sites": sites,
        "weakest": next(iter(unseen or sites)),
        "failures": Failures(subject, unseen[0].name if unseen else None, sections, full=full).all(),
        "curves": _curves(history),
        "drawings": drawings(subject.figures, sections, full=full)
        + sections.each([partial(attack, {result["recipe"]: subject.figures})] if full else []),
    }


def _worst_first(site: Site) -> float:
    return site.score.value if site.score else float("inf")


def _site(subject: Subject, name: str, marks: dict[str, Marks]) -> Site:
    scores = subject.result["domains"][name]
    own = marks[scores["role"]].at(name)
    recalls = [(subject.classes[label], own[own.labels == label].score()) for label in sorted(set(own.labels))]
    is_source = name in subject.result["sources"]
    return Site(
        name,
        _TESTED[subject.is_adapted] if scores["role"] == "target" else "source" if is_source else "validation",
        own.score(subject.result["metric"]) if len(own) else None,
        sorted(recalls, key=lambda recall: recall[1].value),
        scores["calibration_error"],
    )


def _answer(result: dict[str, Any], marks: dict[str, Marks], unseen: list[Site]) -> tuple[str, str]:
    """The verdict follows the worst unseen site, and claims only what both intervals allow."""
    metric, known = metric_name(result["metric"]), marks["validation"].score(result["metric"])
    reasons = f"{metric.capitalize()} is {stated(known)} on validation"
    if not unseen or not (worst := unseen[0].score):
        tried = "No image of the held-out site could be scored" if result["target"] else "No site was held out"
        answer = f"How this model does at a new site is not known. {tried}."
        return answer, f"{reasons}, which says little about a new site. A sweep holds out each site in turn."
    name = unseen[0].name
    reasons += f", and {stated(worst)} at {name}, which training never saw."
    if len(unseen) > 1:
        mean = marks["target"].score(result["metric"], by_domain=True)
        reasons += f" That is the worst of {abridge([site.name for site in unseen])}, whose mean is {stated(mean)}."
    if result["target_seen_in_tuning"]:
        reasons += " Tuning saw the target domain, so its score is optimistic."
    reasons += " The next site may be easier or harder."
    change = f"{percent(worst.value)} at {name}, against {percent(known.value)} on validation"
    if worst.low >= known.value - _SMALL_LOSS:
        return f"It held up at a site that it never saw: {change}.", reasons
    if worst.high < known.low:
        return f"Expect it to do worse at a new site: it scored {change}.", reasons
    return f"There are too few images to tell whether it holds up at a new site: it scored {change}.", reasons


def _adapted_reasons(result: dict[str, Any], validation: Marks, checked: list[Site]) -> str:
    metric, adaptation = metric_name(result["metric"]), result["adaptation"]
    reasons = [
        f"At {site.name}, on images that it was not adapted to, its {metric} is {stated(site.score)}."
        for site in checked
        if site.score
    ] or ["Nothing here says how it does at a site that it has not seen."]
    if score := adaptation.get("scores", {}).get("after" if adaptation.get("applied") else "before"):
        reasons.append(f"Cross-validated on the site's labels, its {metric} is {stated(Interval(**score))}.")
    reasons.append(f"On the sources' validation images, its {metric} is {stated(validation.score(result['metric']))}.")
    return " ".join(reasons)


def _curves(history: list[dict[str, float]]) -> list[Drawing]:
    """A chart for each logged value, so that they wrap on a narrow screen. One that repeats another is left out."""
    names: dict[tuple, str] = {}
    for name in dict.fromkeys(name for record in history for name in record if name != "step"):
        names.setdefault(tuple((record["step"], record[name]) for record in history if name in record), name)
    series = {name: np.transpose(points) for points, name in names.items() if len(points) > 1}
    return [
        Drawing(name, "", Picture.of_chart(charts.lines({name: {name: (steps, values)}}, "step", (3.0, 2.0))))
        for name, (steps, values) in series.items()
    ]
