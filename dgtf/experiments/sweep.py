"""Recipes by targets by seeds. The folder is the only state, so any number of processes can share it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path

from filelock import FileLock, Timeout

from dgtf import destinations, files, progress, records
from dgtf.data.index import Index
from dgtf.data.opening import open_data
from dgtf.data.protocol import find_targets, possible_targets
from dgtf.errors import InputError, RunError, suggest
from dgtf.experiments.jobs import shares, side_by_side
from dgtf.experiments.launching import Job, check_images_unchanged, launch, pin_recipe
from dgtf.quiet import start_tensorflow
from dgtf.recipe.loading import find_variants, flatten, load_recipe, read_table
from dgtf.recipe.schema import Recipe, target_text
from dgtf.runs import Run
from dgtf.training.planning.plan import make_plan
from dgtf.training.planning.provenance import data_stamp
from dgtf.training.planning.request import folder_name, has_progress, requested_recipe

log = logging.getLogger(__name__)

FORMAT = 1
_TABLES = {
    "results.csv": "recipe,target,seed,",
    "table.csv": "Recipe,",
    "table.md": r"\| Recipe ",
    "table.tex": r"\\begin",
}


@dataclass(frozen=True)
class Cell:
    recipe: str
    target: str
    seed: int
    folder: str

    def __str__(self) -> str:
        return f"{self.recipe}, target {self.target}, seed {self.seed}"


@dataclass(frozen=True)
class Sweep:
    """A sweep folder: `sweep.json` lists its cells, and each has a run folder."""

    path: Path
    baseline: str
    cells: list[Cell]

    @classmethod
    def open(cls, path: Path) -> "Sweep":
        plan = files.read_json(path / "sweep.json", FORMAT, records.SweepPlan)
        return cls(path, plan["baseline"], [Cell(**cell) for cell in plan["cells"]])

    def run_of(self, cell: Cell) -> Run:
        return Run(self.path / cell.folder)

    def recipe_file(self, recipe: str) -> Path:
        return self.path / folder_name(recipe) / "recipe.toml"


def vary(recipe: Recipe, variants: str) -> list[Recipe]:
    """The recipe under each table of a TOML file, whose keys are overrides."""
    path = find_variants(variants)
    tables = read_table(path)
    if not all(isinstance(table, dict) for table in tables.values()):
        raise InputError(f"{path} must hold only tables: one for each variant, with the keys that it changes.")
    return [
        load_recipe(recipe, {**dict(flatten(table)), "name": f"{recipe.name}+{name}"}) for name, table in tables.items()
    ]


def plan_sweep(
    out: Path,
    recipes: Sequence[Recipe],
    seeds: Sequence[int],
    targets: Sequence[str] = (),
    baseline: str | None = None,
    imports: Sequence[str] = (),
) -> tuple[Sweep, list[Cell]]:
    """Adds cells to the sweep in `out`, new or not. Gives the whole sweep, and the cells that were asked for."""
    names = [recipe.name for recipe in recipes]
    if not names or not seeds or not all(isinstance(seed, int) and 0 <= seed < 2**31 for seed in seeds):
        raise InputError("A sweep needs at least one recipe, and seeds that are whole numbers from 0.")
    if len({folder_name(name).casefold() for name in names}) < len(names):
        raise InputError(f"Two of the recipes have the same name: {', '.join(names)}. Rename a file, or its `name`.")
    destinations.check_folder(out, own="sweep.json")
    for name, start in _TABLES.items():
        destinations.check_file(out / name, destinations.Kind.starting("a sweep's table", start))
    places = dict.fromkeys((recipe.data.path, recipe.data.dataset) for recipe in recipes)
    opened = {place: open_data(*place) for place in places}
    indexes = {recipe.name: opened[recipe.data.path, recipe.data.dataset] for recipe in recipes}
    by_recipe = {recipe.name: _targets(recipe, indexes[recipe.name], targets) for recipe in recipes}
    asked = [  # Seeds outermost: a sweep that is cut short still has whole rows.
        Cell(name, target, seed, f"{folder_name(name)}/{folder_name(target)}/seed{seed}")
        for seed in dict.fromkeys(seeds)
        for name in names
        for target in by_recipe[name]
    ]
    fresh = {(cell.recipe, cell.target) for cell in asked if not has_progress(Run(out / cell.folder))}
    for recipe in recipes:  # What a run would refuse is refused now, and once.
        for target in by_recipe[recipe.name]:
            if (recipe.name, target) in fresh:
                make_plan(
                    recipe.settled(data={"target": target}), indexes[recipe.name], replicas=recipe.train.gpus or 1
                )
    if (out / "sweep.json").exists():
        for place, index in opened.items():
            _check_finished(Sweep.open(out), place, index, imports)
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".lock"):
        first_erm = next((recipe.name for recipe in recipes if recipe.method.name == "erm"), names[0])
        earlier = Sweep.open(out) if (out / "sweep.json").exists() else Sweep(out, first_erm, [])
        sweep = Sweep(out, baseline or earlier.baseline, list(dict.fromkeys([*earlier.cells, *asked])))
        if sweep.baseline not in (known := {cell.recipe: None for cell in sweep.cells}):
            raise InputError(f"The baseline '{baseline}' is not in the sweep. {suggest(baseline, known)}")
        if not earlier.cells:
            files.write_json(out / "sweep.json", {"format": FORMAT, "baseline": sweep.baseline, "cells": []})
        for recipe in recipes:
            started = any(has_progress(sweep.run_of(cell)) for cell in earlier.cells if cell.recipe == recipe.name)
            pin_recipe(sweep.recipe_file(recipe.name), recipe, has_results=started)
        cells = [vars(cell) for cell in sweep.cells]
        files.write_json(out / "sweep.json", {"format": FORMAT, "baseline": sweep.baseline, "cells": cells})
    return sweep, asked


def run_cells(
    sweep: Sweep, cells: Sequence[Cell], recipes: Sequence[Recipe], imports: Sequence[str] = (), jobs: int | None = None
) -> list[Cell]:
    """Runs those that are neither finished nor in another process's hands. Gives those that failed."""
    waiting = [cell for cell in cells if not sweep.run_of(cell).is_finished]
    places = {cell: f"{number} of {len(cells)}" for number, cell in enumerate(cells, start=1)}
    if all(recipe.train.probe_only for recipe in recipes):
        return [cell for cell in waiting if _fails(sweep, cell, places[cell], _probe_here)]
    environments = shares(recipes, len(waiting), jobs)
    if len(environments) == 1:
        return [cell for cell in waiting if _fails(sweep, cell, places[cell], partial(_launched, imports))]

    log.info("%d runs go on at a time. --jobs sets how many.", len(environments))
    with progress.task("Runs", len(cells), len(cells) - len(waiting)) as advance:

        def fails(cell: Cell, job: Job) -> bool:
            job.label = f"[{cell.folder}] "
            has_failed = _fails(sweep, cell, places[cell], partial(_launched, imports, job=job))
            advance(1)
            return has_failed

        return list(compress(waiting, side_by_side(fails, waiting, environments)))


def _fails(sweep: Sweep, cell: Cell, place: str, start: Callable[[Path, Run, Cell], int]) -> bool:
    run = sweep.run_of(cell)
    run.path.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(run.path / ".claim", timeout=0):
            if run.is_finished:
                return False
            log.info("Run %s: %s", place, cell)
            status = start(sweep.recipe_file(cell.recipe), run, cell)
    except Timeout:
        log.info("Another process has the run of %s.", cell)
        return False
    if status:
        log.warning("The run of %s failed with status %d. The sweep goes on.", cell, status)
    else:
        log.info("Run %s has finished.", place)
    return bool(status)


def _launched(imports: Sequence[str], recipe_file: Path, run: Run, cell: Cell, **options: Job) -> int:
    return launch(recipe_file, run.path, [f"--target={cell.target}", f"--seed={cell.seed}"], imports, **options)


def _probe_here(recipe_file: Path, run: Run, cell: Cell) -> int:
    """A process of its own, and its SavedModel, would each take longer than the rest of a probe."""
    start_tensorflow()
    from dgtf.training.run import run_recipe

    try:
        run_recipe(requested_recipe(recipe_file, target=cell.target, seed=cell.seed), run, resume=True, exports=False)
    except (InputError, RunError) as error:
        log.error("%s", error)
        return 1
    return 0


def _check_finished(sweep: Sweep, place: tuple[str, str], index: Index, imports: Sequence[str]) -> None:
    """One run stands for a recipe's seeds on a target: each was made only after this check of the others."""
    runs = {(cell.recipe, cell.target): run for cell in sweep.cells if (run := sweep.run_of(cell)).is_finished}
    stamp = data_stamp(index) if runs else ""
    for (name, _), run in runs.items():
        data = Run(sweep.recipe_file(name).parent).recipe["data"]
        if (data["path"], data["dataset"]) == place:
            check_images_unchanged(run, data["path"], stamp, imports)


def _targets(recipe: Recipe, index: Index, chosen: Sequence[str]) -> list[str]:
    found = [find_targets(index, recipe.settled(data={"target": name}).data) for name in chosen]
    if [] in found:
        raise InputError("A sweep compares held-out domains. To train on all of them, use dgtf train --target none.")
    available = possible_targets(index, recipe.data)
    recipe.method.check_domains(len(available) - 1)
    return list(dict.fromkeys(map(target_text, found))) or available
