"""`dgtf data check` and `dgtf data preview`."""

import sys
from pathlib import Path
from typing import Any

import click

from dgtf.cli import options, terminal
from dgtf.quiet import start_tensorflow


@click.group()
def data() -> None:
    """Look at a data set before training on it."""


@data.command()
@click.argument("path")
@click.option("--out", metavar="FILE.png", type=Path, default="contact_sheet.png", show_default=True)
def check(path: str, out: Path) -> None:
    """Count images by domain and class, draw a contact sheet, and report what would mislead training.

    The exit status is 1 if a finding would stop training.
    """
    from dgtf import commands, destinations

    out = destinations.check_file(out, destinations.PICTURE, [path])
    if path.startswith("tfds:"):
        start_tensorflow()
    report = commands.check_data(path)
    domains = report["counts"].values()
    rows = {name: [counts[name] for counts in domains] for name in next(iter(domains))}
    totals = ("All", [sum(counts.values()) for counts in domains])
    terminal.table(
        ["Class", *report["counts"], "All"], ([name, *row, sum(row)] for name, row in [*rows.items(), totals])
    )
    for finding in report["findings"]:
        terminal.say(f"{'Error' if finding['stops_training'] else 'Warning'}: {finding['summary']}")
        for detail in finding["details"]:
            terminal.say(f"  {detail}")
    if not report["findings"]:
        terminal.say("No findings.")
    if report["sheet"]:
        destinations.save_picture(report["sheet"], out)
        terminal.say(f"The contact sheet is {out}.")
    if any(finding["stops_training"] for finding in report["findings"]):
        sys.exit(terminal.FAILED)


@data.command()
@options.recipe
@options.data
@options.overrides
@click.option("--out", metavar="FILE.png", type=Path, default="preview.png", show_default=True)
@options.imports
def preview(recipe: str, data: str | None, overrides: dict[str, Any], out: Path) -> None:
    """Draw what a recipe's augmentation does to your images."""
    from dgtf import commands, destinations
    from dgtf.training.planning.request import requested_recipe

    requested = requested_recipe(recipe, overrides, data=data)
    out = destinations.check_file(out, destinations.PICTURE, [recipe, requested.data.path or None])
    start_tensorflow()
    destinations.save_picture(commands.preview(requested), out)
    terminal.say(f"The picture is {out}. If a draw could change an image's label, turn that augmentation down.")
