"""`dgtf data check`."""

import sys
from pathlib import Path

import click

from dgtf.cli import terminal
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
    if path.startswith("tfds:"):
        start_tensorflow()
    from dgtf import files
    from dgtf.data.check import check_data
    from dgtf.data.opening import open_data
    from dgtf.recipe.loading import locate

    index = open_data(locate(path))
    report = check_data(index)
    rows = [[name, *counts, sum(counts)] for name, counts in zip(report.classes, report.counts.tolist(), strict=True)]
    terminal.table(["Class", *index.domain_names, "All"], [*rows, ["All", *report.counts.sum(axis=0), len(index)]])
    for finding in report.findings:
        terminal.say(f"{'Error' if finding.stops_training else 'Warning'}: {finding.summary}")
        for detail in finding.details:
            terminal.say(f"  {detail}")
    if not report.findings:
        terminal.say("No findings.")
    if report.sheet:
        with files.atomic(out) as partial:
            report.sheet.save(partial, "PNG")
        terminal.say(f"The contact sheet is {out}.")
    if any(finding.stops_training for finding in report.findings):
        sys.exit(terminal.FAILED)
