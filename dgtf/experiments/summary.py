"""A sweep's results as the papers' table, with paired differences from the baseline."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scipy.special import stdtrit

from dgtf import files
from dgtf.errors import abridge
from dgtf.evaluation.intervals import Interval
from dgtf.experiments import marks
from dgtf.experiments.marks import Marks
from dgtf.experiments.sweep import Cell, Sweep
from dgtf.findings import TARGET_AT_CHANCE, UNTRAINED, findings_in
from dgtf.text import latex_table, markdown, markdown_table
from dgtf.training.request import final_command

_COLUMNS = (
    "method", "steps", "batch_size", "val_accuracy", "val_balanced_accuracy", "target_accuracy",
    "target_balanced_accuracy", "target_calibration_error", "target_seen_in_tuning", "images_per_second",
    "processor_seconds", "precision", "target_overlap",
)  # fmt: skip


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, in points. Seeds are what was repeated, so they are the unit of every error."""

    values: Sequence[float]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def error(self) -> float | None:
        return statistics.stdev(self.values) / math.sqrt(len(self.values)) if len(self.values) > 1 else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's, at 95%."""
        if self.error is None:
            return None
        reach = stdtrit(len(self.values) - 1, 0.975) * self.error
        return self.mean - reach, self.mean + reach

    def __str__(self) -> str:
        if not self.values:
            return "-"
        return f"{self.mean:.1f}" + ("" if self.error is None else f" ± {self.error:.1f}")

    def as_difference(self) -> str:
        if not self.values:
            return "-"
        return f"{self.mean:+.1f}" + (" [{:+.1f}, {:+.1f}]".format(*self.interval) if self.interval else "")


@dataclass(frozen=True)
class Comparison:
    """A recipe's gain on the baseline. It has two kinds of luck in it, and is clear only if it is beyond both."""

    over_seeds: Estimate
    over_images: Interval | None  # None unless the runs have their answers for the same images.

    @property
    def sign(self) -> int:
        """1 for a clear gain, -1 for a clear loss, and 0 for a difference that the data cannot support."""
        if self.over_seeds.interval is None:
            return 0
        bounds = [*self.over_seeds.interval]
        bounds += [self.over_images.low, self.over_images.high] if self.over_images else []
        return int(min(bounds) > 0) - int(max(bounds) < 0)

    @property
    def doubt(self) -> str | None:
        """What there is too little of, if the difference is not clear: "seeds" or "images"."""
        if self.sign:
            return None
        return "images" if self.over_images and self.over_images.low <= 0 <= self.over_images.high else "seeds"


class Summary:
    def __init__(self, sweep: Sweep, results: dict[Cell, dict[str, Any]] | None = None) -> None:
        """`results` stands in for those of the sweep's run folders."""
        self.sweep, self.baseline = sweep, sweep.baseline
        if results is None:
            results = {cell: run.result for cell in sweep.cells if (run := sweep.run_of(cell)).is_finished}
        self.results = results
        self.recipes = list(dict.fromkeys([self.baseline, *(cell.recipe for cell in sweep.cells)]))
        self.targets = sorted({cell.target for cell in sweep.cells})
        by_baseline_first = sorted(self.results, key=lambda cell: cell.recipe != self.baseline)
        self.metric = self.results[by_baseline_first[0]]["metric"] if self.results else "accuracy"
        self._comparisons: dict[str, Comparison] = {}
        self._marks: dict[Cell, Marks | None] = {}

    def scores(self, recipe: str, target: str) -> dict[int, float]:
        """By seed, in points."""
        own = {seed: result[f"target_{self.metric}"] for seed, result in self._by_seed(recipe, target).items()}
        return {seed: 100 * value for seed, value in own.items() if value is not None}

    def averages(self, recipe: str) -> dict[int, float]:
        """The mean over targets, for each seed that has them all."""
        by_target = [self.scores(recipe, target) for target in self.targets]
        seeds = sorted(set.intersection(*map(set, by_target))) if by_target else []
        return {seed: statistics.fmean(scores[seed] for scores in by_target) for seed in seeds}

    def difference(self, recipe: str, other: str) -> Estimate:
        own, others = self.averages(recipe), self.averages(other)
        return Estimate([own[seed] - others[seed] for seed in own if seed in others])

    def comparison(self, recipe: str) -> Comparison:
        if recipe not in self._comparisons:
            self._comparisons[recipe] = Comparison(self.difference(recipe, self.baseline), self._paired_gain(recipe))
        return self._comparisons[recipe]

    def table(self) -> list[list[str]]:
        """The header, then a row for each recipe."""
        rows = [["Recipe", *self.targets, "Average", f"Against {self.baseline} [95% interval]"]]
        for recipe in self.recipes:
            cells = [self._entry(recipe, target) for target in self.targets]
            gain = "" if recipe == self.baseline else self.difference(recipe, self.baseline).as_difference()
            rows.append([recipe, *cells, str(Estimate(list(self.averages(recipe).values()))), gain])
        return rows

    def notes(self) -> list[str]:
        seeds = len({cell.seed for cell in self.sweep.cells})
        spread = f"mean ± standard error over {seeds} seeds" if seeds > 1 else "one seed"
        notes = [f"{self.metric.replace('_', ' ').capitalize()} on the held-out domain, in percent: {spread}."]
        if any(result["target_seen_in_tuning"] for result in self.results.values()):
            notes.append("† Tuning saw this domain, so the score is optimistic.")
        if missing := len(self.sweep.cells) - len(self.results):
            notes.append(f"{missing} of {len(self.sweep.cells)} runs have failed or are unfinished.")
        budgets = {(cell.target, result["steps"] * result["batch_size"]) for cell, result in self.results.items()}
        if len(budgets) > len({target for target, _ in budgets}):
            notes.append("The recipes trained on different numbers of images.")
        notes += dict.fromkeys(note for result in self.results.values() for note in result.get("data_notes", []))
        by_kind: dict[str, dict[Cell, str]] = {}
        for cell, result in self.results.items():
            for finding in findings_in(result):
                by_kind.setdefault(finding.kind, {}).setdefault(cell, finding.summary)
        for kind, summaries in by_kind.items():
            (cell, summary), mark = next(iter(summaries.items())), "* " if kind in UNTRAINED else ""
            notes.append(f"{mark}In {len(summaries)} of {len(self.results)} runs, as in that of {cell}: {summary}")
        return notes

    def fault(self, recipe: str) -> str | None:
        """Why a recipe cannot be recommended, whatever its rank."""
        results = [result for cell, result in self.results.items() if cell.recipe == recipe]
        if failed := sum(bool(findings_in(result, *UNTRAINED)) for result in results):
            return f"{failed} of the {len(results)} runs of {recipe} diverged or stayed at chance"
        if results and all(findings_in(result, TARGET_AT_CHANCE) for result in results):
            return f"{recipe} is at chance on every unseen domain"
        return None

    def verdict(self) -> tuple[str, str | None]:
        """The answer in plain words, and the recipe to use."""
        answer, winner = self._compare()
        if winner and (fault := self.fault(winner)):
            return f"No recipe is recommended: {fault}.", None
        return answer, winner

    def _compare(self) -> tuple[str, str | None]:
        means = {recipe: statistics.fmean(own.values()) for recipe in self.recipes if (own := self.averages(recipe))}
        if self.baseline not in means:
            if unscored := {cell.target for cell, result in self.results.items() if result["target_accuracy"] is None}:
                return f"No answer: no image of {abridge(sorted(unscored))} could be scored. The notes say why.", None
            return f"No answer yet: {self.baseline} has not finished all targets with any seed.", None
        rivals = [
            recipe
            for recipe in means
            if recipe != self.baseline and self.difference(recipe, self.baseline).values and not self.fault(recipe)
        ]
        if not rivals:
            return f"{self.baseline} averages {means[self.baseline]:.1f}% on unseen domains.", self.baseline
        gains = {recipe: self.comparison(recipe) for recipe in rivals}
        clear = [recipe for recipe, gain in gains.items() if gain.sign > 0]
        best = max(clear or rivals, key=lambda recipe: gains[recipe].over_seeds.mean)
        gain, images = gains[best].over_seeds, gains[best].over_images
        amount = (
            f"{abs(gain.mean):.1f} points {'above' if gain.mean >= 0 else 'below'} {self.baseline} on unseen domains"
        )
        if not gain.interval:
            return f"No clear difference: {best} is {amount}, but one seed cannot tell that from chance.", self.baseline
        if images and gains[best].doubt == "images":
            count = f"{images.groups:,} groups of images" if images.groups else f"{images.images:,} images"
            return (
                f"No clear difference: {best} is {amount}, but {count} cannot tell that from chance "
                f"(95% interval {100 * images.low:+.1f} to {100 * images.high:+.1f}). Keep {self.baseline}."
            ), self.baseline
        amount += " (95% interval {:+.1f} to {:+.1f})".format(*gain.interval)
        if clear:
            return f"Use {best}: it is {amount}.", best
        if all(each.sign < 0 for each in gains.values()):
            return f"Use {self.baseline}: its nearest rival, {best}, is {amount}.", self.baseline
        return f"No clear difference: {best} is {amount}. Keep {self.baseline}, or run more seeds.", self.baseline

    def outcome(self) -> dict[str, Any]:
        """What `dgtf.sweep` returns, and the report's opening shows."""
        answer, winner = self.verdict()
        return {
            "table": self.table(),
            "notes": self.notes(),
            "answer": answer,
            "recommended": winner,
            "command": winner and final_command(self.sweep.recipe_file(winner)),
            "runs": [{**result, "folder": self.sweep.run_of(cell).path} for cell, result in self.results.items()],
        }

    def write(self) -> None:
        """`results.csv` with a row for each run, and the table as CSV, Markdown and LaTeX."""
        folder, table = self.sweep.path, self.table()
        with files.spreadsheet(folder / "results.csv") as write:
            write(["recipe", "target", "seed", "finished", *_COLUMNS, "findings"])
            for cell in self.sweep.cells:
                result = self.results.get(cell, {})
                kinds = " ".join(dict.fromkeys(finding.kind for finding in findings_in(result)))
                write([cell.recipe, cell.target, cell.seed, bool(result), *map(result.get, _COLUMNS), kinds])
        with files.spreadsheet(folder / "table.csv") as write:
            for row in table:
                write(row)
        files.write_text(folder / "table.md", f"{markdown_table(table)}\n{markdown(' '.join(self.notes()))}\n")
        files.write_text(folder / "table.tex", latex_table(table))

    def _paired_gain(self, recipe: str) -> Interval | None:
        """Each image's marks are first averaged over the seeds that both recipes have finished."""
        seeds = self.averages(recipe).keys() & self.averages(self.baseline).keys()
        pairs = []
        for target in self.targets:
            own, other = (self._stored_marks(name, target, seeds) for name in (recipe, self.baseline))
            if not (own and other and marks.are_of_same_images(own + other)):
                return None
            pairs.append((marks.mean_of(own), marks.mean_of(other)))
        return marks.gain(pairs, self.metric)

    def _stored_marks(self, recipe: str, target: str, seeds: set[int]) -> list[Marks]:
        """Empty unless every one of these runs has them."""
        cells = [cell for cell in self.results if (cell.recipe, cell.target) == (recipe, target) and cell.seed in seeds]
        for cell in cells:
            if cell not in self._marks:
                self._marks[cell] = Marks.stored(self.sweep.run_of(cell), "target")
        found = [each for cell in cells if (each := self._marks[cell])]
        return found if len(found) == len(cells) else []

    def _by_seed(self, recipe: str, target: str) -> dict[int, dict[str, Any]]:
        cells = (cell for cell in self.results if (cell.recipe, cell.target) == (recipe, target))
        return {cell.seed: self.results[cell] for cell in cells}

    def _entry(self, recipe: str, target: str) -> str:
        results = self._by_seed(recipe, target).values()
        seen = "†" if any(result["target_seen_in_tuning"] for result in results) else ""
        failed = "*" if any(findings_in(result, *UNTRAINED) for result in results) else ""
        return f"{Estimate(list(self.scores(recipe, target).values()))}{seen}{failed}"
