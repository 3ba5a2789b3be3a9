"""A sweep's page: which recipe to use, what to expect of it at a new site, and where it fails."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dgtf.evaluation import intervals
from dgtf.evaluation.intervals import Interval
from dgtf.experiments import charts
from dgtf.experiments.pages.failures import Failures
from dgtf.experiments.pages.pictures import Drawing, Picture, attack, drawings
from dgtf.experiments.pages.sections import Sections
from dgtf.experiments.pages.subject import Data, Subject
from dgtf.experiments.summary import Summary
from dgtf.experiments.sweep import Cell
from dgtf.runs import Run
from dgtf.text import metric_name


class Entry(NamedTuple):
    """One recipe at one held-out site: the mean of its seeds, and each seed's own score."""

    recipe: str
    score: Interval
    seeds: list[float]


def sweep_page(summary: Summary, data: Data, sections: Sections, *, full: bool) -> dict[str, Any]:
    outcome = summary.outcome()
    subjects = {
        cell: Subject(summary.sweep.run_of(cell), data)
        for cell, result in summary.results.items()
        if result["target_accuracy"] is not None
    }
    scored = [recipe for recipe in summary.recipes if any(cell.recipe == recipe for cell in subjects)]
    chosen = outcome["recommended"] or next(iter(scored), None)
    recipes = sorted(scored, key=lambda recipe: recipe != chosen)
    makers = {target: partial(_entries, summary, subjects, recipes, target) for target in summary.targets}
    sites = {target: entries for target, entries in sections.make(makers, "Scoring").items() if entries}
    sites = dict(sorted(sites.items(), key=lambda site: site[1][0].score.value))
    own = [(target, entries[0].score) for target, entries in sites.items() if entries[0].recipe == chosen]
    page = {
        **outcome,
        "title": summary.sweep.path.resolve().name,
        "metric": metric_name(summary.metric),
        "baseline": summary.baseline,
        "chosen": chosen,
        "own_sites": own,
        "mean": intervals.mean_of([score for _, score in own]) if own else None,
        "sites": sites,
        "comparisons": [
            (recipe, summary.comparison(recipe), summary.fault(recipe))
            for recipe in summary.recipes
            if recipe != summary.baseline and summary.comparison(recipe).over_seeds.values
        ],
        "shown": None,
    }
    if not own:
        return page
    # The first seed stands for the others, so no run was picked for its looks.
    shown = min((cell for cell in subjects if (cell.recipe, cell.target) == (chosen, own[0][0])), key=lambda c: c.seed)
    alike = {
        cell.recipe: each for cell, each in subjects.items() if (cell.target, cell.seed) == (shown.target, shown.seed)
    }
    return page | {
        "shown": shown,
        "failures": Failures(subjects[shown], _worst_target(subjects[shown]), sections, full=full).all(),
        "side_by_side": _side_by_side(alike, sections, full=full),
        "drawings": {recipe: drawings(subject.figures, sections, full=full) for recipe, subject in alike.items()},
    }


def _entries(summary: Summary, subjects: dict[Cell, Subject], recipes: list[str], target: str) -> list[Entry]:
    entries = []
    for recipe in recipes:
        runs = [
            each.marks("target") for cell, each in subjects.items() if (cell.recipe, cell.target) == (recipe, target)
        ]
        if runs:
            # The seeds' mean varies less from image to image than one seed does, so its interval errs wide.
            each = [marks.score(summary.metric, by_domain=True) for marks in runs]
            value, low, high = np.mean([(score.value, score.low, score.high) for score in each], axis=0).tolist()
            entries.append(Entry(recipe, replace(each[0], value=value, low=low, high=high), [s.value for s in each]))
    return entries


def _worst_target(subject: Subject) -> str:
    """A sweep's target may be several domains."""
    domains, metric = subject.result["domains"], subject.result["metric"]
    scored = [name for name, scores in domains.items() if scores["role"] == "target" and scores["images"]]
    return min(scored, key=lambda name: domains[name][metric])


def _side_by_side(subjects: dict[str, Subject], sections: Sections, *, full: bool) -> list[Drawing]:
    def validation() -> Drawing | None:
        series = {recipe: _validation_curve(subject.run) for recipe, subject in subjects.items()}
        if all(len(steps) < 2 for steps, _ in series.values()):
            return None
        chart = charts.lines({"validation (%)": series}, "step", (4.4, 3.1))
        return Drawing("Validation", "On the sources, as training went on.", Picture.of_chart(chart))

    figures = {recipe: subject.figures for recipe, subject in subjects.items()}
    return sections.each([validation, partial(attack, figures)] if full else [validation])


def _validation_curve(run: Run) -> tuple[list[float], list[float]]:
    key = f"val_{run.result['metric']}"
    records = [record for record in run.history if key in record]
    return [record["step"] for record in records], [100 * record[key] for record in records]
