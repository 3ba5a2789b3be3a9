"""Rewrites the tables of docs/results.md and the README from the sweeps' files in docs/results.

A table named NAME holds the rows of every docs/results/NAME*.csv, each a copy of a sweep's results.csv.
"""

import csv
import math
import re
import statistics
from pathlib import Path

from dgtf.experiments.standings import Estimate
from dgtf.experiments.summary import Summary
from dgtf.experiments.sweep import Cell, Sweep
from dgtf.recipe.loading import builtin_recipes, load_recipe
from dgtf.text import markdown_table

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "docs" / "results"
PAGES = (ROOT / "docs" / "results.md", ROOT / "README.md")
_TABLE = re.compile(r"(<!-- (table|ablation|headline): ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_BENCHMARKS_TARGETS = 4
_NUMBERS = ("steps", "batch_size", "val_accuracy", "target_accuracy", "processor_seconds")


def rows_of(pattern: str) -> list[dict[str, str]]:
    paths = sorted(RESULTS.glob(pattern))
    return [row for path in paths for row in csv.DictReader(path.read_text("utf-8").splitlines())]


def summary_of(name: str) -> Summary:
    """Its first row's recipe is the baseline."""
    results = {
        Cell(row["recipe"], row["target"], int(row["seed"]), ""): {
            **{key: float(row[key] or "nan") for key in _NUMBERS},
            "metric": "accuracy",
            "precision": row["precision"],
            "target_seen_in_tuning": row["target_seen_in_tuning"] == "True",
        }
        for row in rows_of(f"{name}*.csv")
        if row["finished"] == "True"
    }
    return Summary(Sweep(RESULTS, next(iter(results)).recipe, list(results)), results)


def published(recipe: str) -> str:
    return next((row["average"] for row in rows_of("published.csv") if row["recipe"] == recipe), "")


def is_whole(summary: Summary) -> bool:
    """Published averages are over all of a benchmark's targets."""
    return len(summary.targets) == _BENCHMARKS_TARGETS


def table(name: str) -> str:
    summary = summary_of(name)
    (*header, _), *rows = summary.table()
    lines = [[*header, "Gain", "Seeds", "Precision", "Minutes", "Published"]]
    for recipe, *cells in rows:
        runs = {cell: result for cell, result in summary.results.items() if cell.recipe == recipe}
        seeds = len({cell.seed for cell in runs})
        precisions = ", ".join(sorted({run["precision"].removeprefix("mixed_") for run in runs.values()}))
        minutes = statistics.fmean(run["processor_seconds"] for run in runs.values()) / 60
        timed = "-" if math.isnan(minutes) else f"{minutes:.1f}"
        lines.append([recipe, *cells, str(seeds), precisions, timed, published(recipe)])
    return markdown_table(lines if is_whole(summary) else [line[:-1] for line in lines])


def ablation(name: str) -> str:
    """For runs on one target."""
    summary = summary_of(name)
    lines = [["Recipe", "Validation", *summary.targets, "Seeds"]]
    for recipe in summary.recipes:
        runs = [result for cell, result in summary.results.items() if cell.recipe == recipe]
        scores = [Estimate([100 * run[key] for run in runs]) for key in ("val_accuracy", "target_accuracy")]
        lines.append([recipe, *map(str, scores), str(len(runs))])
    return markdown_table(lines)


def anchored(page: str) -> str:
    """Recipes' headers point to these anchors. Each is at the recipe's first row."""
    for recipe in builtin_recipes():
        page = page.replace(f"\n| {recipe} | ", f'\n| <a id="{recipe}"></a>{recipe} | ', 1)
    return page


def headline(names: str) -> str:
    """Only the recipes that have every target. A table's name may end with a size that is not its recipes' own."""
    lines = [["Recipe", "Measured", "At", "Published"]]
    for name in names.split():
        summary, size = summary_of(name), re.search(r"_(\d+)px$", name)
        for recipe in summary.recipes:
            if is_whole(summary) and (averages := list(summary.averages(recipe).values())):
                side = size[1] if size else load_recipe(recipe).data.image_size[0]
                lines.append([recipe, str(Estimate(averages)), f"{side} px", published(recipe)])
    return markdown_table(lines)


def tabulated(page: str) -> str:
    makers = {"table": table, "ablation": ablation, "headline": headline}
    page = _TABLE.sub(lambda found: f"{found[1]}\n{makers[found[2]](found[3])}\n{found[4]}", page)
    return anchored(page) if "<!-- table: " in page else page


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(tabulated(path.read_text("utf-8")), "utf-8")
