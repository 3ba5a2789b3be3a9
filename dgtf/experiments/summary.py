"""A sweep's results as the papers' table, and in words."""

import statistics
from typing import Any

from dgtf import files
from dgtf.errors import abridge
from dgtf.experiments.standings import Estimate, Standings
from dgtf.experiments.sweep import Cell
from dgtf.findings import UNTRAINED, findings_in
from dgtf.text import latex_table, markdown, markdown_table, metric_name
from dgtf.training.planning.request import final_command

_COLUMNS = (
    "method", "steps", "batch_size", "val_accuracy", "val_balanced_accuracy", "target_accuracy",
    "target_balanced_accuracy", "target_calibration_error", "target_seen_in_tuning", "images_per_second",
    "processor_seconds", "precision", "target_overlap",
)  # fmt: skip


class Summary(Standings):
    def table(self) -> list[list[str]]:
        """The header, then a row for each recipe."""
        rows = [["Recipe", *self.targets, "Average", f"Against {self.baseline} [95% interval]"]]
        for recipe in self.recipes:
            cells = [self._entry(recipe, target) for target in self.targets]
            gain = "" if recipe == self.baseline else self.difference(recipe, self.baseline).as_difference()
            rows.append([recipe, *cells, str(Estimate(list(self.averages(recipe).values()))), gain])
        return rows if len(self.recipes) > 1 else [row[:-1] for row in rows]

    def notes(self) -> list[str]:
        seeds = len({cell.seed for cell in self.sweep.cells})
        spread = f"mean ± standard error over {seeds} seeds" if seeds > 1 else "one seed"
        notes = [f"{metric_name(self.metric).capitalize()} on the held-out domain, in percent: {spread}."]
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

    def _entry(self, recipe: str, target: str) -> str:
        results = self.by_seed(recipe, target).values()
        seen = "†" if any(result["target_seen_in_tuning"] for result in results) else ""
        failed = "*" if any(findings_in(result, *UNTRAINED) for result in results) else ""
        return f"{Estimate(list(self.scores(recipe, target).values()))}{seen}{failed}"
