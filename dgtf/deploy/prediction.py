"""Labelling files with any model, and scoring it on labelled ones."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dgtf import progress
from dgtf.data.decoding import UnreadableImage, images_under
from dgtf.data.opening import open_data
from dgtf.data.protocol import label_numbers, test_rows
from dgtf.deploy.models import Model, open_model
from dgtf.errors import InputError
from dgtf.evaluation.scores import report_unknown_classes, score, score_by_domain
from dgtf.networks.classifier import Classifier
from dgtf.recipe.loading import locate

_BATCH = 32


@dataclass(frozen=True)
class Prediction:
    """The answer for one file. If it could not be read, `error` says why, and there is no label."""

    path: Path
    label: str | None = None
    confidence: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    error: str | None = None


def predict(
    model: str | Path | Classifier, images: str | Path | Iterable[str | Path], *, timeout: float = 30.0
) -> Iterator[Prediction]:
    """Labels image files, and the images in folders, a batch at a time.

    `model` is a run folder, a `.keras` or `.tflite` file, a SavedModel, or a TF Serving address.

    Example:
        for prediction in dgtf.predict("runs/pacs", "photos/"):
            print(prediction.path, prediction.label, prediction.confidence)
    """
    paths = find_images([images] if isinstance(images, str | Path) else images)
    return predict_files(open_model(model, timeout), paths)


def evaluate(
    model: str | Path | Classifier, data: str | Path, *, target: str | None = None, timeout: float = 30.0
) -> dict[str, Any]:
    """Scores a model on labelled data: on every image, or on `target`'s as training would test it.

    The result has `accuracy`, `balanced_accuracy`, `calibration_error` and `recall`, the same under
    `domains` for each domain, and what was left out: `unreadable` and `unknown_classes`.
    """
    rows = open_data(locate(data))
    if target is not None:
        rows = test_rows(rows, rows.find_domain(target, "target"))
    opened = open_model(model, timeout)
    if (label_numbers(rows.labels, opened.class_names) < 0).all():
        raise InputError(f"No class of {data} is one of the model's: {', '.join(opened.class_names[:20])}.")
    probabilities, unreadable = probabilities_of(opened, rows.files)
    rows = rows[np.array([str(path) not in unreadable for path in rows.files], bool)]
    labels = label_numbers(rows.labels, opened.class_names)
    return {
        **score(labels, probabilities, opened.class_names),
        "domains": score_by_domain(labels, probabilities, rows.domains, opened.class_names),
        "unknown_classes": report_unknown_classes(labels, rows.labels),
        "unreadable": unreadable,
    }


def find_images(places: Iterable[str | Path]) -> list[Path]:
    paths = []
    for place in (Path(place).expanduser() for place in places):
        found = [place / name for name in images_under(place)] if place.is_dir() else [place]
        if not found:
            raise InputError(f"{place} holds no images.")
        paths.extend(found)
    if not any(map(Path.exists, paths)):
        raise InputError(f"{paths[0]} does not exist." if paths else "No images were given.")
    return paths


def predict_files(model: Model, paths: Sequence[Path]) -> Iterator[Prediction]:
    for path, outcome in _outcomes(model, paths):
        if isinstance(outcome, UnreadableImage):
            yield Prediction(path, error=str(outcome))
        else:
            by_class = dict(zip(model.class_names, outcome.tolist(), strict=True))
            yield Prediction(path, model.class_names[outcome.argmax()], float(outcome.max()), by_class)


def probabilities_of(model: Model, paths: Sequence[Path]) -> tuple[np.ndarray, dict[str, str]]:
    """A row for each readable file, and the reason for each other."""
    rows, unreadable = [], {}
    for path, outcome in _outcomes(model, paths):
        if isinstance(outcome, UnreadableImage):
            unreadable[str(path)] = str(outcome)
        else:
            rows.append(outcome)
    return np.reshape(rows, (-1, len(model.class_names))), unreadable


def _outcomes(model: Model, paths: Sequence[Path]) -> Iterator[tuple[Path, np.ndarray | UnreadableImage]]:
    def read(path: Path) -> Any:
        try:
            return model.read(path)
        except UnreadableImage as error:
            return error

    with progress.task("Predicting", len(paths)) as advance, ThreadPoolExecutor(4) as pool:
        for start in range(0, len(paths), _BATCH):
            batch = paths[start : start + _BATCH]
            images = list(pool.map(read, batch))
            readable = [image for image in images if not isinstance(image, UnreadableImage)]
            answers = iter(model.probabilities(readable) if readable else ())
            for path, image in zip(batch, images, strict=True):
                yield path, image if isinstance(image, UnreadableImage) else next(answers)
            advance(len(batch))
