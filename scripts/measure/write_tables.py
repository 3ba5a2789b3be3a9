"""Rewrites the tables of docs/results.md and the README from the files in docs/results.

A page names a table's files by their stems. Each is a copy of a sweep's results.csv, or of what sites.py printed.
"""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from dgtf.experiments.standings import Estimate
from dgtf.recipe.loading import load_recipe
from dgtf.text import markdown_table

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "docs" / "results"
PAGES = (ROOT / "docs" / "results.md", ROOT / "README.md")
_TABLE = re.compile(r"(<!-- (table|headline|sites): ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_SITES = {
    "sites_waste": "DINOv2-small, waste",
    "sites_pacs_probe": "DINOv2-small, PACS",
    "sites_pacs_resnet18": "ResNet-18, PACS",
    "sites_digits4": "ConvNet, digits4",
}


def rows_of(*names: str) -> list[dict[str, str]]:
    return [row for name in names for row in csv.DictReader((RESULTS / f"{name}.csv").read_text("utf-8").splitlines())]


def scores(names: Sequence[str]) -> list[list[str]]:
    """In each recipe's own metric. An average takes the seeds that have every target."""
    runs, published = rows_of(*names), {row["recipe"]: row["average"] for row in rows_of("published")}
    targets = sorted({run["target"] for run in runs})
    lines = [["Recipe", *targets, "Average", "Published"]]
    for recipe in dict.fromkeys(run["recipe"] for run in runs):
        key = f"target_{load_recipe(recipe.partition('+')[0]).train.metric}"
        own = {(run["target"], run["seed"]): 100 * float(run[key]) for run in runs if run["recipe"] == recipe}
        seeds = sorted({seed for _, seed in own})
        cells = [[own[target, seed] for seed in seeds if (target, seed) in own] for target in targets]
        whole = [seed for seed in seeds if all((target, seed) in own for target in targets)]
        averages = [fmean(own[target, seed] for target in targets) for seed in whole]
        lines.append([recipe, *(str(Estimate(each)) for each in (*cells, averages)), published.get(recipe, "")])
    return lines


def table(names: Sequence[str]) -> str:
    """Published averages are over all of a benchmark's four targets."""
    lines = scores(names)
    has_published = len(lines[0]) == 7 and any(line[-1] for line in lines[1:])
    return markdown_table([line if has_published else line[:-1] for line in lines])


def headline(names: Sequence[str]) -> str:
    _, *lines = scores(names)
    return markdown_table([["Recipe", "Sketch", "Mean of four", "Published mean"], *([a, *b[-3:]] for a, *b in lines)])


def sites(names: Sequence[str]) -> str:
    header = ["Model", "Noticed", "False alarms", "Even", "Two classes", "One class", "40 labels", "Interval holds"]
    return markdown_table([header, *map(_site_line, names)])


def _site_line(name: str) -> list[str]:
    def column(*keys: str) -> list[float]:
        return [float(row[key]) for row in rows_of(name) for key in keys if row[key]]

    gains = (column(f"gain_{kind}") for kind in ("even", "two_classes", "one_class", "labels"))
    return [
        _SITES[name],
        f"{min(float(row['noticed']) for row in rows_of(name) if float(row['cost']) >= 10):.0f}%",
        f"{max(column('alarms_one_source', 'alarms_one_class', 'alarms_copies')):.0f}%",
        *(f"{fmean(each):+.1f} ({min(each):+.1f})" for each in gains),
        f"{fmean(column('interval_holds')):.0f}%",
    ]


def tabulated(page: str) -> str:
    makers = {"table": table, "headline": headline, "sites": sites}
    return _TABLE.sub(lambda found: f"{found[1]}\n{makers[found[2]](found[3].split())}\n{found[4]}", page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(tabulated(path.read_text("utf-8")), "utf-8")
