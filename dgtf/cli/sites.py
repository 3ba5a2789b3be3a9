"""`dgtf shift`, `dgtf label`, `dgtf adapt` and `dgtf evaluate`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from dgtf.cli import options, terminal
from dgtf.cli.training import show_scores
from dgtf.quiet import start_tensorflow
from dgtf.text import percent

_SHIFT_FORMAT = 1
_COLUMNS = ("images", "accuracy", "balanced_accuracy", "calibration_error")
_CONFUSIONS = 3
_HARDLY_MORE = 0.1  # Unfamiliar images than the sources have.


@click.command()
@click.argument("model")
@click.argument("images", metavar="PATH...", nargs=-1, required=True)
@click.option("--out", metavar="FILE.json", type=Path, help="Also write all that was found.")
@click.option("--sheet", metavar="FILE.png", type=Path, help="Also draw the least familiar images.")
@options.image_folder
@options.older_data
@options.imports
def shift(model: str, images: tuple[str, ...], out: Path | None, sheet: Path | None, **choices: Any) -> None:
    """Say whether unlabelled images differ from a model's sources, and how.

    MODEL is a run folder or a SavedModel. PATH is a folder of images, or a manifest.
    """
    from dgtf import destinations, files

    inputs, findings = (
        [model, *images, choices["data"]],
        destinations.Kind.record("a shift's findings", "shifted", "distance"),
    )
    out = out and destinations.check_file(out, findings, [*inputs, sheet])
    sheet = sheet and destinations.check_file(sheet, destinations.PICTURE, inputs)
    start_tensorflow()
    from dgtf.sites.shifting import compared, least_familiar_sheet

    found, scale = compared(model, images, **choices)
    terminal.say(found.summary)
    for sentence in found.differences:
        terminal.say(f"  {sentence}")
    if found.shifted and not found.differences:
        terminal.say("  It is not a plain difference of size, colour, sharpness or classes.")
    terminal.say(f"One by one, {percent(found.unfamiliar_share)} are unfamiliar, against 5% of the sources' own.")
    if found.shifted and found.unfamiliar_share < _HARDLY_MORE:
        terminal.say("So the shift shows only in their mean, and familiarity will not pick out their errors.")
    rows = ([each["path"], each["label"], f"{each['familiarity']:#.2g}"] for each in found.least_familiar)
    terminal.table(["Least familiar", "Label", "Familiarity"], rows, text_columns=2)
    if found.shifted:
        terminal.say("Do not trust the validation score, or the confidence, here. Label some: `dgtf label` picks them.")
    if out:
        files.write_json(out, {"format": _SHIFT_FORMAT, **asdict(found)})
    if sheet:
        destinations.save_picture(least_familiar_sheet([each["path"] for each in found.least_familiar], scale), sheet)
    _fail_on(found.unreadable)


@click.command()
@click.argument("run", type=Path)
@click.argument("images", metavar="PATH...", nargs=-1, required=True)
@click.option("--count", type=int, default=40, show_default=True, help="How many images to pick.")
@click.option("--out", metavar="DIR", type=Path, required=True, help="Give it again for another round.")
@options.image_folder
@options.imports
def label(run: Path, images: tuple[str, ...], **choices: Any) -> None:
    """Pick a site's images to label, and write a sheet and a page for the labels.

    PATH is a folder of images, or a manifest, such as an earlier round's labels.csv.
    """
    start_tensorflow()
    from dgtf.sites.labelling import adapt_command, label

    done = label(run, images, **choices)
    earlier = f", beside the {done['labelled']} that have a label" if done["labelled"] else ""
    terminal.say(f"Picked {len(done['picked'])} images{earlier}.")
    terminal.say(f"Label them in a browser with {done['page']}, or in a spreadsheet at the top of {done['sheet']}.")
    terminal.say(f"Then: {adapt_command(run, done['sheet'])}")


@click.command()
@click.argument("run", type=Path)
@click.option("--data", metavar="PATH", required=True, help="The site's images: a folder, or a manifest.")
@click.option("--labelled", is_flag=True, help="Use their labels, as in labels.csv or <class>/<image>.")
@click.option("--out", metavar="RUN", type=Path, required=True, help="The new run folder.")
@options.image_folder
@click.option("--sources", metavar="PATH", help="Where the run's own images are, if it asks for them.")
@options.imports
def adapt(run: Path, data: str, out: Path, **choices: Any) -> None:
    """Adapt a run's model to a new site, or keep it if that looks unsafe."""
    start_tensorflow()
    from dgtf.sites.adapting import adapt

    terminal.say(adapt(run, data, out=out, **choices)["adaptation"]["summary"])
    terminal.say(f"The run is in {out}, and its SavedModel in {out / 'savedmodel' / '1'}.")


@click.command()
@click.argument("model")
@click.option("--data", metavar="PATH", required=True, help="Labelled images; <class>/<image> is one domain.")
@click.option("--target", metavar="DOMAIN", help="Only this domain. By default, every image.")
@click.option("--against", metavar="MODEL", help="Compare with another model, image by image.")
@click.option("--out", metavar="FILE.csv", type=Path, help="Also write the scores, with each class's recall.")
@options.timeout
@options.imports
def evaluate(model: str, data: str, out: Path | None, **choices: Any) -> None:
    """Score a model on labelled images. MODEL is as for `predict`."""
    from dgtf import destinations, files

    table = destinations.Kind.starting("a table of scores", rf"domain,{','.join(_COLUMNS)}[,\r]")
    out = out and destinations.check_file(out, table, [model, data, choices["against"]])
    start_tensorflow()
    from dgtf.sites.scoring import evaluate

    result = evaluate(model, data, **choices)
    terminal.say(result["summary"])
    if result["against"]:
        terminal.say(result["against"]["summary"])
    if result["auroc"]:
        terminal.say("AUROC: {value:.3f} ({low:.3f} to {high:.3f}).".format(**result["auroc"]))
    _show_classes(result)
    show_scores(result["domains"])
    if out:
        with files.spreadsheet(out) as write:
            write(["domain", *_COLUMNS, *(f"recall({name})" for name in result["recall"])])
            for domain, scores in result["domains"].items():
                write([domain, *(scores[name] for name in _COLUMNS), *map(scores["recall"].get, result["recall"])])
    _fail_on(result["unreadable"])


def _show_classes(result: dict[str, Any]) -> None:
    def told(share: dict[str, Any] | None) -> str:
        return f"{percent(share['value'])} ({100 * share['low']:.0f} to {100 * share['high']:.0f})" if share else "-"

    rows = []
    for name, scores in result["classes"].items():
        taken = result["confusion"][name]
        others = sorted(taken.keys() - {name}, key=lambda other: (-taken[other], other))
        confusions = [f"{other} {taken[other]}" for other in others[:_CONFUSIONS]]
        if rest := sum(taken[other] for other in others[_CONFUSIONS:]):
            confusions.append(f"others {rest}")
        if any(scores.values()):
            rows.append([name, sum(taken.values()), *map(told, scores.values()), ", ".join(confusions)])
    terminal.table(["Class", "Images", "Recall", "Precision", "Taken for"], rows)


def _fail_on(unreadable: dict[str, str]) -> None:
    for path, reason in unreadable.items():
        terminal.say(f"Warning: cannot read {path}: {reason}.", err=True)
    if unreadable:
        sys.exit(terminal.FAILED)
