"""`dgtf export`, `dgtf predict` and `dgtf evaluate`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from dgtf.cli import options, terminal
from dgtf.cli.training import show_scores
from dgtf.errors import InputError, RunError
from dgtf.quiet import start_tensorflow
from dgtf.text import percent

_timeout = click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), default=30.0, help="Seconds to wait for a server's answer."
)


@click.command()
@click.argument("run", type=Path)
@click.option("--out", metavar="DIR", type=Path, required=True, help="Gets DIR/<version>/ or DIR/classifier.tflite.")
@click.option("--format", type=click.Choice(["savedmodel", "tflite"]), default="savedmodel", show_default=True)
@click.option("--quantize", type=click.Choice(["float16", "int8"]), help="For TFLite.")
@options.moved_data
@options.imports
def export(run: Path, out: Path, **choices: Any) -> None:
    """Export a run's classifier, after checking it against the Keras model."""
    start_tensorflow()
    from dgtf.deploy.exporting import export

    done = export(run, out, **choices)
    terminal.say(f"Exported {done.path}: {done.size_bytes / 1e6:.2f} MB, latency {done.latency_ms:.1f} ms an image.")
    terminal.say(
        f"On {done.images} validation images: agreement with Keras {percent(done.agreement)}, "
        f"accuracy {percent(done.accuracy)} (Keras {percent(done.keras_accuracy)})."
    )


@click.command()
@click.argument("model")
@click.argument("images", metavar="IMAGE_OR_FOLDER...", nargs=-1, required=True)
@click.option("--out", metavar="FILE.csv", type=Path, help="By default, standard output.")
@click.option(
    "--images", "image_folder", metavar="DIR", help="Where a manifest's ids lie, or a pattern: 'DIR/{id}.png'."
)
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@_timeout
@options.imports
def predict(
    model: str, images: tuple[str, ...], out: Path | None, image_folder: str | None, probabilities: bool, timeout: float
) -> None:
    """Label images, as CSV.

    MODEL is a run folder, a .keras or .tflite file, a SavedModel, http://HOST:8501/v1/models/NAME
    or grpc://HOST:8500/NAME. A manifest (CSV or TSV) may stand for the images: its ids and order are kept.
    """
    if out and out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file, such as {out / 'predictions.csv'}.")
    if out and out.resolve() in {Path(image).resolve() for image in images}:
        raise InputError(f"--out would overwrite {out}, which is an input. Choose another file.")
    start_tensorflow()
    from dgtf import files
    from dgtf.deploy.models import open_model
    from dgtf.deploy.prediction import find_images, predict_files

    listed, opened, failures = find_images(images, image_folder), open_model(model, timeout), 0
    has_ids = any(name is not None for name, _ in listed)
    columns = [f"p({name})" for name in opened.class_names] if probabilities else []
    with files.spreadsheet(out) if out else nullcontext(files.spreadsheet_writer(terminal.LiveOutput())) as write:
        write([*(["id"] if has_ids else []), "path", "label", "confidence", *columns])
        for answer in predict_files(opened, listed):
            start = [*([answer.id] if has_ids else []), str(answer.path), answer.label]
            if answer.error:
                failures += 1
                terminal.say(f"Warning: cannot read {answer.path}: {answer.error}.", err=True)
                if has_ids:  # The rows must still line up with the manifest's.
                    write([*start, *[""] * (1 + len(columns))])
            else:
                numbers = [answer.confidence or 0, *(answer.probabilities.values() if probabilities else ())]
                write([*start, *(round(number, 6) for number in numbers)])
    if failures:
        raise RunError(f"{failures} of {len(listed)} images could not be read. The rest were predicted.")


@click.command()
@click.argument("model")
@click.option("--data", metavar="PATH", required=True, help="Labelled images; <class>/<image> is one domain.")
@click.option("--target", metavar="DOMAIN", help="Only this domain. By default, every image.")
@click.option("--out", metavar="FILE.csv", type=Path, help="Also write the scores, with each class's recall.")
@_timeout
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
    for path, reason in result["unreadable"].items():
        terminal.say(f"Warning: cannot read {path}: {reason}.", err=True)
    if result["unreadable"]:
        sys.exit(terminal.FAILED)
