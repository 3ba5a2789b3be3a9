"""`dgtf export` and `dgtf predict`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from dgtf.cli import options, terminal
from dgtf.errors import RunError
from dgtf.quiet import start_tensorflow
from dgtf.text import percent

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
    terminal.say(f"Exported {done.path} as {done.form}, with its MODEL_CARD.md.")
    terminal.say(f"It is {done.size_bytes / 1e6:.2f} MB, with a latency of {done.latency_ms:.1f} ms an image.")
    terminal.say(
        f"On {done.images} validation images: agreement with Keras {percent(done.agreement)}, "
        f"accuracy {percent(done.accuracy)} (Keras {percent(done.keras_accuracy)})."
    )
    terminal.say(f"It carries a rule for callers that ask it to abstain. {done.abstention}")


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
    columns += ["familiarity"] if opened.has_familiarity else []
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
