"""`dgtf sweep`, `dgtf tune` and `dgtf report`."""

import re
from pathlib import Path
from typing import Any

import click

from dgtf.cli import options, terminal
from dgtf.errors import InputError, RunError
from dgtf.quiet import start_tensorflow
from dgtf.text import percent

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
@click.option("--jobs", type=click.IntRange(1), help="Runs at a time. By default, one for each GPU, or else each core.")
@_out
@options.imports
def sweep(first: tuple[str, ...], others: tuple[str, ...], seeds: str, out: Path, **flags: Any) -> None:
    """Compare recipes, with each domain held out in turn and several seeds."""
    from dgtf import commands

    if not re.fullmatch(r"\d{1,9}( *, *\d{1,9})*", seeds.strip()):
        raise InputError(f"--seeds takes whole numbers between commas, as in 0,1,2; got '{seeds}'.")
    numbers = map(int, seeds.split(","))
    show_sweep(commands.sweep([*first, *others], out=out, seeds=numbers, imports=options.imported(), **flags), out)


def show_sweep(outcome: dict[str, Any], out: Path, *, advise: bool = True) -> None:
    header, *rows = outcome["table"]
    terminal.table(header, rows)
    terminal.say("\n".join([*outcome["notes"], "", outcome["answer"]]))
    if outcome["recommended"]:
        terminal.say(f"To train {outcome['recommended']} on all domains: {outcome['command']}")
    terminal.say(f"The results are in {out}" + (", and `dgtf report` makes a page of them." if advise else "."))
    if outcome["failed"]:
        raise RunError(f"These runs failed, and the same command retries them: {'; '.join(outcome['failed'])}.")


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
    from dgtf import commands
    from dgtf.training.planning.request import requested_recipe

    requested = requested_recipe(recipe, overrides, **flags)
    start_tensorflow()
    if best := commands.tune(requested, out=out, trials=trials, imports=options.imported()):
        terminal.table(["Key", "Best value"], best["values"].items())
        terminal.say(
            f"The best of {best['trials']} trials scored {percent(best['score'])}. Its recipe is {best['recipe']}."
        )


@click.command()
@click.argument("path", metavar="RUN_OR_SWEEP", type=Path)
@click.option("--out", metavar="FILE.html", type=Path, help="By default, report.html in that folder.")
@click.option("--full", is_flag=True, help="Also check every training label, and draw t-SNE and FGSM. It is slow.")
@click.option("--data", metavar="PATH", help="A newly labelled site to report on; or the run's own images, if moved.")
@options.imports
def report(path: Path, out: Path | None, full: bool, data: str | None) -> None:
    """Write one self-contained page on a run or a sweep."""
    start_tensorflow()
    from dgtf.experiments.reporting import report

    terminal.say(f"The report is {report(path, out=out, data=data, full=full)}.")
