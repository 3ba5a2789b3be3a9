"""The `dgtf` command: it parses, calls the library, and prints."""

from collections.abc import Sequence

import click

from dgtf import __version__
from dgtf.cli import data, deploy, experiments, sites, training
from dgtf.cli.terminal import reporting


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def dgtf() -> None:
    """Train image classifiers that hold up on unseen domains, measure them, and ship them.

    Start with: dgtf train --recipe quickstart
    """


for _command in (
    training.train,
    training.recipes,
    training.doctor,
    data.data,
    deploy.export,
    deploy.predict,
    sites.shift,
    sites.label,
    sites.adapt,
    sites.evaluate,
    experiments.sweep,
    experiments.tune,
    experiments.report,
):
    dgtf.add_command(_command)


def main(arguments: Sequence[str] | None = None) -> None:
    with reporting():
        dgtf.main(arguments, prog_name="dgtf", standalone_mode=False)
