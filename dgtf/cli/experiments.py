"""`dgtf sweep`, `dgtf tune` and `dgtf report`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgtf.cli import options, terminal
from dgtf.errors import InputError, RunError
from dgtf.quiet import start_tensorflow
from dgtf.text import percent

if TYPE_CHECKING:
    from dgtf.recipe.schema import Recipe

_out = click.option("--out", metavar="DIR", type=Path, required=True, help="Give it again to go on.")


@click.command()
@click.option("--recipe", "first", metavar="NAME...", multiple=True, required=True, help="One or more recipes.")
@click.argument("others", metavar="", nargs=-1)
@options.data
@click.option("--target", "targets", metavar="DOMAIN", multiple=True, help="Only this target. By default, each.")
@click.option("--seeds", default="0,1,2", show_default=True)
@options.steps
@options.overrides
@click.option("--variants", metavar="NAME|FILE", help="Run each recipe under each table of overrides in this file.")
@click.option("--baseline", metavar="NAME", help="What differences are from. By default, the first ERM recipe.")
@_out
@options.imports
def sweep(
    first: tuple[str, ...],
    others: tuple[str, ...],
    targets: tuple[str, ...],
    seeds: str,
    overrides: dict[str, Any],
    variants: str | None,
    baseline: str | None,
    out: Path,
    **flags: Any,
) -> None:
    """Compare recipes, with each domain held out in turn and several seeds."""
    from dgtf.experiments.sweep import vary
    from dgtf.training.request import requested_recipe

    if not re.fullmatch(r"\d{1,9}( *, *\d{1,9})*", seeds.strip()):
        raise InputError(f"--seeds takes whole numbers between commas, as in 0,1,2; got '{seeds}'.")
    recipes = [requested_recipe(name, overrides, **flags) for name in (*first, *others)]
    if variants:
        recipes = [varied for recipe in recipes for varied in vary(recipe, variants)]
    chosen = [target for target in targets if target != "all"]
    run_sweep(out, recipes, [int(seed) for seed in seeds.split(",")], chosen, baseline)


def run_sweep(
    out: Path,
    recipes: Sequence["Recipe"],
    seeds: Sequence[int],
    targets: Sequence[str] = (),
    baseline: str | None = None,
) -> None:
    from dgtf.experiments.summary import Summary
    from dgtf.experiments.sweep import Sweep, plan_sweep, run_cells
    from dgtf.training.request import final_command

    planned, cells = plan_sweep(out, recipes, seeds, targets, baseline)
    try:
        failed = run_cells(planned, cells, options.imported())
    finally:
        summary = Summary(Sweep.open(out))
        summary.write()
    header, *rows = summary.table()
    terminal.table(header, rows)
    answer, winner = summary.verdict()
    terminal.say("\n".join([*summary.notes(), "", answer]))
    if winner:
        terminal.say(f"To train {winner} on all domains: {final_command(planned.recipe_file(winner))}")
    terminal.say(f"The results are in {out}, and `dgtf report` makes a page of them.")
    if failed:
        raise RunError(f"These runs failed, and the same command retries them: {'; '.join(map(str, failed))}.")


@click.command()
@options.recipe
@options.data
@click.option("--target", metavar="DOMAIN|none", help="The domain that the search must never read.")
@click.option("--trials", type=click.IntRange(1), default=20, show_default=True)
@options.steps
@options.overrides
@_out
@options.imports
def tune(recipe: str, trials: int, overrides: dict[str, Any], out: Path, **flags: Any) -> None:
    """Search for better settings with KerasTuner, and write them as DIR/best.toml."""
    from dgtf.training.request import requested_recipe

    requested = requested_recipe(recipe, overrides, **flags)
    start_tensorflow()
    from dgtf.experiments.tuning import tune

    if outcome := tune(requested, out, trials, options.imported()):
        terminal.table(["Key", "Best value"], outcome.values.items())
        terminal.say(
            f"The best of {outcome.trials} trials scored {percent(outcome.score)}. Its recipe is {out / 'best.toml'}."
        )


@click.command()
@click.argument("path", metavar="RUN_OR_SWEEP", type=Path)
@click.option("--out", metavar="FILE.html", type=Path, help="By default, report.html in that folder.")
@options.moved_data
@options.imports
def report(path: Path, out: Path | None, data: str | None) -> None:
    """Write one self-contained page on a run or a sweep."""
    start_tensorflow()
    from dgtf.experiments.reporting import report

    terminal.say(f"The report is {report(path, out=out, data=data)}.")
