"""A sweep's scores, with paired differences from the baseline."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scipy.special import stdtrit

from dgtf.evaluation.intervals import Interval
from dgtf.experiments import marks
from dgtf.experiments.marks import Marks
from dgtf.experiments.sweep import Cell, Sweep
from dgtf.findings import TARGET_AT_CHANCE, UNTRAINED, findings_in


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


class Standings:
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
        own = {seed: result[f"target_{self.metric}"] for seed, result in self.by_seed(recipe, target).items()}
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

    def fault(self, recipe: str) -> str | None:
        """Why a recipe cannot be recommended, whatever its rank."""
        results = [result for cell, result in self.results.items() if cell.recipe == recipe]
        if failed := sum(bool(findings_in(result, *UNTRAINED)) for result in results):
            return f"{failed} of the {len(results)} runs of {recipe} diverged or stayed at chance"
        if results and all(findings_in(result, TARGET_AT_CHANCE) for result in results):
            return f"{recipe} is at chance on every unseen domain"
        return None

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

    def by_seed(self, recipe: str, target: str) -> dict[int, dict[str, Any]]:
        cells = (cell for cell in self.results if (cell.recipe, cell.target) == (recipe, target))
        return {cell.seed: self.results[cell] for cell in cells}
