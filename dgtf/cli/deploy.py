"""`dgtf export`, `dgtf predict`, `dgtf shift` and `dgtf evaluate`."""

import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from dgtf.cli import options, terminal
from dgtf.cli.training import show_scores
from dgtf.errors import InputError, RunError
from dgtf.quiet import start_tensorflow
from dgtf.text import percent

_SHIFT_FORMAT = 1
_PREDICTIONS_HEADER = r'(id,)?path,label,confidence(,p\([^,]*\)|,"p\(([^"]|"")*\)")*(,familiarity)?\r?\n'


@click.command()
@click.argument("run", type=Path)
@click.option("--out", metavar="DIR", type=Path, required=True, help="Gets DIR/<version>/ or DIR/classifier.tflite.")
@click.option("--format", type=click.Choice(["savedmodel", "tflite"]), default="savedmodel", show_default=True)
@click.option("--quantize", type=click.Choice(["float16", "int8"]), help="For TFLite.")
@options.carried_aim
@options.moved_data
@options.imports
def export(run: Path, out: Path, **choices: Any) -> None:
    """Export a run's classifier, after checking it against the Keras model."""
    start_tensorflow()
    from dgtf.deploy.exporting import export

    done = export(run, out, **choices)
    terminal.say(f"Exported {done.path} as {done.form}.")
    terminal.say(f"It is {done.size_bytes / 1e6:.2f} MB, with a latency of {done.latency_ms:.1f} ms an image.")
    terminal.say(
        f"On {done.images} validation images: agreement with Keras {percent(done.agreement)}, "
        f"accuracy {percent(done.accuracy)} (Keras {percent(done.keras_accuracy)})."
    )
    terminal.say(done.abstention)


@click.command()
@click.argument("model")
@click.argument("images", metavar="IMAGE_OR_FOLDER...", nargs=-1, required=True)
@click.option("--out", metavar="FILE.csv", type=Path, help="By default, standard output.")
@options.image_folder
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@options.abstain
@options.older_data
@options.timeout
@options.imports
def predict(
    model: str,
    images: tuple[str, ...],
    out: Path | None,
    image_folder: str | None,
    probabilities: bool,
    abstain: bool | float,
    data: str | None,
    timeout: float,
) -> None:
    """Label images, as CSV, with each one's confidence and familiarity.

    MODEL is a run folder, a .keras or .tflite file, a SavedModel, http://HOST:8501/v1/models/NAME
    or grpc://HOST:8500/NAME. A manifest (CSV or TSV) may stand for the images: its ids and order are kept.
    """
    from dgtf import destinations, files

    table = destinations.Kind.starting("a table of predictions", _PREDICTIONS_HEADER)
    out = out and destinations.check_file(out, table, [model, *images, data])
    start_tensorflow()
    from dgtf.deploy.prediction import find_images, load

    listed = find_images(images, image_folder)
    opened = load(model, timeout=timeout, data=data)
    answers = opened.predict_listed(listed, abstain=abstain)
    has_ids, failures, withheld = any(name is not None for name, _ in listed), 0, 0
    columns = [f"p({name})" for name in opened.class_names] if probabilities else []
    columns += ["familiarity"] if opened.has_familiarity else []  # Last, so that the older columns keep their places.
    with files.spreadsheet(out) if out else nullcontext(files.spreadsheet_writer(terminal.LiveOutput())) as write:
        write([*(["id"] if has_ids else []), "path", "label", "confidence", *columns])
        for answer in answers:
            start = [*([answer.id] if has_ids else []), str(answer.path), answer.label]
            if answer.error:
                failures += 1
                terminal.say(f"Warning: cannot read {answer.path}: {answer.error}.", err=True)
                if has_ids:  # The rows must still line up with the manifest's.
                    write([*start, *[""] * (1 + len(columns))])
            else:
                withheld += answer.label is None
                numbers = [answer.confidence, *(answer.probabilities.values() if probabilities else ())]
                write([*start, *(round(each, 6) for each in (*numbers, answer.familiarity) if each is not None)])
    if abstain and (read := len(listed) - failures):
        share = percent(1 - withheld / read)
        terminal.say(f"Answered {read - withheld} of {read} images ({share}), and abstained on the rest.", err=True)
    if failures:
        raise RunError(f"{failures} of {len(listed)} images could not be read. The rest were predicted.")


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
    _check_output("--out", out, "shift.json", images)
    _check_output("--sheet", sheet, "least_familiar.png", images)
    start_tensorflow()
    from dgtf import files
    from dgtf.deploy.sites import least_familiar_sheet, shift

    found = shift(model, images, **choices)
    terminal.say(found.summary)
    for sentence in found.differences:
        terminal.say(f"  {sentence}")
    terminal.say(f"{percent(found.unfamiliar_share)} of them are unfamiliar, against 5% of the sources' own.")
    rows = ([each["path"], each["label"], f"{each['familiarity']:.2g}"] for each in found.least_familiar)
    terminal.table(["Least familiar", "Label", "Familiarity"], rows, text_columns=2)
    if found.shifted:
        terminal.say("Do not trust the validation score, or the confidence, here. Label some and run `dgtf evaluate`.")
    if out:
        files.write_json(out, {"format": _SHIFT_FORMAT, **asdict(found)})
    if sheet:
        with files.atomic(sheet) as partial:
            least_familiar_sheet([each["path"] for each in found.least_familiar]).save(partial, "PNG")
    _fail_on(found.unreadable)


@click.command()
@click.argument("model")
@click.option("--data", metavar="PATH", required=True, help="Labelled images; <class>/<image> is one domain.")
@click.option("--target", metavar="DOMAIN", help="Only this domain. By default, every image.")
@click.option("--out", metavar="FILE.csv", type=Path, help="Also write the scores, with each class's recall.")
@options.timeout
@options.imports
def evaluate(model: str, data: str, target: str | None, out: Path | None, timeout: float) -> None:
    """Score a model on labelled images. MODEL is as for `predict`."""
    start_tensorflow()
    from dgtf import files
    from dgtf.deploy.prediction import evaluate

    result = evaluate(model, data, target=target, timeout=timeout)
    show_scores(result["domains"])
    terminal.say(f"Accuracy: {percent(result['accuracy'])} on {result['images']} images.")
    if out:
        names = ["images", "accuracy", "balanced_accuracy", "calibration_error"]
        with files.spreadsheet(out) as write:
            write(["domain", *names, *(f"recall({name})" for name in result["recall"])])
            for domain, scores in result["domains"].items():
                write([domain, *(scores[name] for name in names), *map(scores["recall"].get, result["recall"])])
    _fail_on(result["unreadable"])


def _check_output(flag: str, out: Path | None, example: str, inputs: tuple[str, ...]) -> None:
    if out and out.is_dir():
        raise InputError(f"{out} is a folder. Give {flag} a file, such as {out / example}.")
    if out and out.resolve() in {Path(each).resolve() for each in inputs}:
        raise InputError(f"{flag} would overwrite {out}, which is an input. Choose another file.")


def _fail_on(unreadable: dict[str, str]) -> None:
    for path, reason in unreadable.items():
        terminal.say(f"Warning: cannot read {path}: {reason}.", err=True)
    if unreadable:
        sys.exit(terminal.FAILED)
