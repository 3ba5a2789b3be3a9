"""`dgtf adapt`."""

from pathlib import Path
from typing import Any

import click

from dgtf.cli import options, terminal
from dgtf.quiet import start_tensorflow


@click.command()
@click.argument("run", type=Path)
@click.option("--data", metavar="PATH", required=True, help="The site's images: a folder, or a manifest.")
@click.option("--labelled", is_flag=True, help="They have labels, as in <class>/<image>: fine-tune and cross-validate.")
@click.option("--out", metavar="RUN", type=Path, required=True, help="The new run folder.")
@click.option("--images", "image_folder", metavar="DIR", help="Where an unlabelled manifest's ids lie.")
@click.option("--sources", metavar="PATH", help="Where the run's own images are, if they have moved.")
@options.imports
def adapt(run: Path, data: str, out: Path, **choices: Any) -> None:
    """Adapt a run's model to a new site, or keep it if that looks unsafe."""
    start_tensorflow()
    from dgtf.training.adaptation.run import adapt

    terminal.say(adapt(run, data, out=out, **choices)["adaptation"]["summary"])
    terminal.say(f"The run is in {out}, and its SavedModel in {out / 'savedmodel' / '1'}.")
