"""Labelling files with any model, and scoring it on labelled ones."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dgtf import progress
from dgtf.data.classes import named_as_in_training
from dgtf.data.decoding import UnreadableImage
from dgtf.data.opening import open_data
from dgtf.data.protocol import label_numbers, test_rows
from dgtf.data.readers.manifest import MANIFESTS, read_ids
from dgtf.data.walking import images_under
from dgtf.deploy.models import Model, no_reference, open_model
from dgtf.errors import InputError, abridge
from dgtf.evaluation.audit import audit
from dgtf.evaluation.scores import score, score_by_domain
from dgtf.networks.classifier import Classifier
from dgtf.recipe.loading import locate
from dgtf.runs import Run

log = logging.getLogger(__name__)

_BATCH, _READERS = 32, 4
Listed = tuple[str | None, Path]  # An image, with its id if a manifest lists it.


@dataclass(frozen=True)
class Prediction:
    """The answer for one file.

    Attributes:
        path: The image.
        label: The likeliest class, or None if the file could not be read or the model abstained.
        confidence: That class's probability.
        probabilities: Each class's, by name.
        error: Why the file could not be read, or None.
        id: If a manifest listed the file, the row's id, or else its path as written.
        familiarity: The share of the sources' own images that are stranger to the model than this one.
            None if this form of the model does not hold what its sources look like.
    """

    path: Path
    label: str | None = None
    confidence: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    id: str | None = None
    familiarity: float | None = None


def predict(
    model: str | Path | Classifier,
    images: str | Path | Iterable[str | Path],
    *,
    timeout: float = 30.0,
    image_folder: str | Path | None = None,
    abstain: bool = False,
    data: str | Path | None = None,
) -> Iterator[Prediction]:
    """Labels image files, the images in folders, and the rows of manifests in their order, a batch at a time.

    `model` is a run folder, a `.keras` or `.tflite` file, a SavedModel, or a TF Serving address.
    `image_folder` is where the images of a manifest's ids lie: a folder, or a pattern such as "scans/{id}.png".
    With `abstain`, an image gets no label if it is below a threshold that 95% of the validation images reach.
    `data` is as for `shift`.

    Example:
        for prediction in dgtf.predict("runs/pacs", "photos/"):
            print(prediction.path, prediction.label, prediction.confidence)
    """
    listed = find_images(images, image_folder)
    opened, _ = open_to_predict(model, timeout, abstain=abstain, data=data)
    return predict_files(opened, listed, abstain=abstain)


def evaluate(
    model: str | Path | Classifier, data: str | Path, *, target: str | None = None, timeout: float = 30.0
) -> dict[str, Any]:
    """Scores a model on labelled data: on every image, or on `target`'s as training would test it.

    The result has `accuracy`, `balanced_accuracy`, `calibration_error` and `recall`, the same under
    `domains` for each domain, and what was left out: `unreadable` and `unknown_classes`.
    Classes are renamed, merged and dropped as they were for the model's training.

    `findings` says what qualifies the scores. For a model in its run folder, `overlap` counts the images that it
    was trained or validated on, and `unseen` has the scores without them. Otherwise both are None.
    """
    rows = open_data(locate(data))
    if target is not None:
        rows = test_rows(rows, rows.find_domain(target, "target"))
    opened = open_model(model, timeout)
    rows = named_as_in_training(rows, opened.class_mapping, opened.class_names)
    if (label_numbers(rows.labels, opened.class_names) < 0).all():
        raise InputError(
            f"No class of {data} is one of the model's: {abridge(opened.class_names, 20)}. "
            "Rename them in a description file (see docs/data.md)."
        )
    probabilities, unreadable = probabilities_of(opened, rows.files)
    rows = rows[np.array([str(path) not in unreadable for path in rows.files], bool)]
    labels = label_numbers(rows.labels, opened.class_names)
    return {
        **score(labels, probabilities, opened.class_names),
        "domains": score_by_domain(labels, probabilities, rows.domains, opened.class_names),
        **audit(Run.holding(model), rows, labels, probabilities, opened.class_names),
        "unreadable": unreadable,
    }


def find_images(places: str | Path | Iterable[str | Path], image_folder: str | Path | None = None) -> list[Listed]:
    listed: list[Listed] = []
    for place in (Path(place).expanduser() for place in ([places] if isinstance(places, str | Path) else places)):
        if place.is_dir():
            if not (names := list(images_under(place))):
                raise InputError(f"{place} holds no images.")
            listed.extend((None, place / name) for name in names)
        elif place.is_file() and place.suffix.lower() in MANIFESTS:
            listed.extend(read_ids(place, Path(image_folder).expanduser() if image_folder else None))
        else:
            listed.append((None, place))
    if not any(path.exists() for _, path in listed):
        raise InputError(f"{listed[0][1]} does not exist." if listed else "No images were given.")
    if image_folder and all(name is None for name, _ in listed):
        raise InputError("--images says where a manifest's images lie, but no CSV or TSV file was given.")
    return listed


def open_to_predict(
    model: str | Path | Classifier, timeout: float, *, abstain: bool, data: str | Path | None
) -> tuple[Model, bool]:
    """The model, and whether its answers have a familiarity."""
    opened = open_model(model, timeout)
    try:
        assesses = opened.start_assessing(data)
    except InputError as error:
        if abstain or data:
            raise
        log.warning("The predictions have no familiarity. %s", error)
        return opened, False
    if abstain and not assesses:
        raise no_reference(model)
    return opened, assesses


def predict_files(model: Model, listed: Sequence[Listed], *, abstain: bool = False) -> Iterator[Prediction]:
    ids = (name for name, _ in listed)
    for batch in read_in_batches(model, [path for _, path in listed], "Predicting"):
        answers = _predictions(model, batch.images, abstain)
        for path in batch.paths:
            error = batch.unreadable.get(str(path))
            yield Prediction(path, id=next(ids), **(next(answers) if error is None else {"error": error}))


def _predictions(model: Model, images: list[Any], abstain: bool) -> Iterator[dict[str, Any]]:
    answers = model.answer(images)
    for row, probabilities in enumerate(answers.probabilities):
        is_withheld = abstain and answers.abstain is not None and answers.abstain[row]
        yield {
            "label": None if is_withheld else model.class_names[probabilities.argmax()],
            "confidence": float(probabilities.max()),
            "probabilities": dict(zip(model.class_names, probabilities.tolist(), strict=True)),
            "familiarity": None if answers.familiarity is None else float(answers.familiarity[row]),
        }


def probabilities_of(model: Model, paths: Sequence[Path]) -> tuple[np.ndarray, dict[str, str]]:
    """A row for each readable file, and the reason for each other."""
    parts, unreadable = [np.zeros((0, len(model.class_names)), np.float32)], dict[str, str]()
    for batch in read_in_batches(model, paths, "Predicting"):
        unreadable |= batch.unreadable
        parts += [model.answer(batch.images).probabilities] if batch.images else []
    return np.concatenate(parts), unreadable


class FileBatch(NamedTuple):
    paths: Sequence[Path]
    images: list[Any]  # Of the readable ones.
    unreadable: dict[str, str]


def read_in_batches(model: Model, paths: Sequence[Path], title: str) -> Iterator[FileBatch]:
    """Threads read the next batch while the caller works on this one."""
    with progress.task(title, len(paths)) as advance, ThreadPoolExecutor(_READERS) as pool:
        ahead = [pool.submit(model.read, path) for path in paths[:_BATCH]]
        for start in range(0, len(paths), _BATCH):
            batch, reads = FileBatch(paths[start : start + _BATCH], [], {}), ahead
            ahead = [pool.submit(model.read, path) for path in paths[start + _BATCH : start + 2 * _BATCH]]
            for path, read in zip(batch.paths, reads, strict=True):
                try:
                    batch.images.append(read.result())
                except UnreadableImage as error:
                    batch.unreadable[str(path)] = str(error)
            yield batch
            advance(len(batch.paths))
