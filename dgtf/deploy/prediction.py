"""Labelling images with any model."""

import io
import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from dgtf import progress
from dgtf.data.checks.inspection import passed_over_findings
from dgtf.data.pixels.decoding import Source, UnreadableImage
from dgtf.data.pixels.scaling import misfit_findings
from dgtf.data.readers.manifest import MANIFESTS, read_ids
from dgtf.data.readers.walking import list_images
from dgtf.deploy.abstaining import announce
from dgtf.deploy.answers import Answers
from dgtf.deploy.models import Model, no_reference, open_model
from dgtf.errors import InputError
from dgtf.evaluation.abstention import checked_aim
from dgtf.findings import warn_of
from dgtf.networks.classifier import Classifier

log = logging.getLogger(__name__)

_BATCH, _READERS = 32, 4
Withholds = Callable[[Answers], np.ndarray]  # Which images get no label.
Images = str | Source | Iterable[str | Source]
Listed = tuple[str | None, Any]  # A `Source`, with its id if a manifest lists it.
_PILLOW = threading.Lock()  # A Pillow image is read from its file on first use, and a list may hold it twice.


@dataclass(frozen=True)
class Prediction:
    """The answer for one image.

    Attributes:
        path: Its file, or None if it was given in memory.
        label: The likeliest class, or None if the image could not be read or the model abstained.
        confidence: That class's probability.
        probabilities: Each class's, by name.
        error: Why it could not be read, or None.
        id: If a manifest listed the file, the row's id, or else its path as written.
        familiarity: The share of the sources' own images that are stranger to the model than this one.
            None if this form of the model does not hold what its sources look like.
    """

    path: Path | None
    label: str | None = None
    confidence: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    id: str | None = None
    familiarity: float | None = None


def predict(
    model: str | Path | Classifier,
    images: Images,
    *,
    timeout: float = 30.0,
    image_folder: str | Path | None = None,
    abstain: bool | float = False,
    data: str | Path | None = None,
) -> Iterator[Prediction]:
    """Labels image files, the images in folders, and the rows of manifests in their order, a batch at a time.

    An image may be in memory too: a Pillow image, a file's bytes, or an array of uint8 or uint16 that is grey or RGB.
    `model` is a run folder, a `.keras` or `.tflite` file, a SavedModel, or a TF Serving address.
    `image_folder` is where the images of a manifest's ids lie: a folder, or a pattern such as "scans/{id}.png".
    `abstain` is the accuracy wanted, for which unsure images get no label. True is 0.95, or an export's own.
    `data` is as for `shift`.

    Example:
        for prediction in dgtf.predict("runs/pacs", "photos/"):
            print(prediction.path, prediction.label, prediction.confidence)
    """
    listed = find_images(images, image_folder)
    return load(model, timeout=timeout, data=data).predict_listed(listed, abstain=abstain)


def load(model: str | Path | Classifier, *, timeout: float = 30.0, data: str | Path | None = None) -> "Predictor":
    """Opens anything that `predict` takes as its model, once, for any number of predictions.

    Example:
        model = dgtf.load("runs/pacs")
        (prediction,) = model.predict(PIL.Image.open("photo.jpg"))
    """
    return Predictor(model, timeout, data)


class Predictor:
    """A model that `dgtf.load` has opened.

    Attributes:
        class_names: In the order of its probabilities.
        has_familiarity: Whether it holds what its sources look like.
    """

    def __init__(self, model: str | Path | Classifier, timeout: float, data: str | Path | None) -> None:
        self._model, self._lack = open_model(model, timeout), no_reference(model)
        self.class_names = self._model.class_names
        try:
            self.has_familiarity = self._model.start_assessing(data)
        except InputError as error:
            if data:
                raise
            log.warning("The predictions have no familiarity. %s", error)
            self.has_familiarity, self._lack = False, error

    def predict(
        self,
        images: Images,
        *,
        image_folder: str | Path | None = None,
        abstain: bool | float = False,
    ) -> Iterator[Prediction]:
        """Gives what `dgtf.predict` gives, for the same arguments."""
        return self.predict_listed(find_images(images, image_folder), abstain=abstain)

    def predict_listed(self, listed: Sequence[Listed], *, abstain: bool | float = False) -> Iterator[Prediction]:
        paths = [source for _, source in listed if isinstance(source, Path)]
        warn_of(misfit_findings(paths, self._model.scale))
        if abstain is False:
            return predict_files(self._model, listed)
        if point := self._model.operating_point(None if abstain is True else checked_aim(abstain)):
            announce(self._model, point, paths)
            return predict_files(self._model, listed, lambda of: point.withholds(of.probabilities, of.familiarity))
        if not self.has_familiarity:
            raise self._lack
        return predict_files(self._model, listed, attrgetter("abstain"))  # An older SavedModel has a rule of its own.


def find_images(images: Images, image_folder: str | Path | None = None) -> list[Listed]:
    listed: list[Listed] = []
    passed_over: dict[str, str] = {}
    for each in _one_by_one(images):
        if not isinstance(each, Path):
            listed.append((None, each))
        elif each.is_dir():
            names, others = list_images(each)
            if not names:
                raise InputError(f"{each} holds no images.")
            listed.extend((None, each / name) for name in names)
            passed_over |= others
        elif each.is_file() and each.suffix.lower() in MANIFESTS:
            listed.extend(read_ids(each, Path(image_folder).expanduser() if image_folder else None))
        else:
            listed.append((None, each))
    if all(isinstance(source, Path) and not source.exists() for _, source in listed):
        raise InputError(f"{listed[0][1]} does not exist." if listed else "No images were given.")
    if image_folder and all(name is None for name, _ in listed):
        raise InputError("--images says where a manifest's images lie, but no CSV or TSV file was given.")
    warn_of(passed_over_findings(passed_over))
    return listed


def _one_by_one(images: Any) -> Iterator[Source]:
    if isinstance(images, str | os.PathLike):
        yield Path(images).expanduser()
    elif isinstance(images, bytes | bytearray | memoryview):
        yield bytes(images)
    elif isinstance(images, Image.Image) or (isinstance(images, np.ndarray) and images.ndim in (2, 3)):
        yield images
    elif isinstance(images, Iterable) and not isinstance(images, io.IOBase):
        for each in images:
            yield from _one_by_one(each)
    else:
        raise InputError(f"An image is a path, bytes, a Pillow image or a NumPy array; got {type(images).__name__}.")


def predict_files(model: Model, listed: Sequence[Listed], withholds: Withholds | None = None) -> Iterator[Prediction]:
    ids = (name for name, _ in listed)
    for batch in read_in_batches(model, [path for _, path in listed], "Predicting"):
        answers = _predictions(model, batch.images, withholds)
        for source, error in zip(batch.paths, batch.errors, strict=True):
            path = source if isinstance(source, Path) else None
            yield Prediction(path, id=next(ids), **(next(answers) if error is None else {"error": error}))


def _predictions(model: Model, images: list[Any], withholds: Withholds | None) -> Iterator[dict[str, Any]]:
    answers = model.answer(images)
    is_withheld = withholds(answers) if withholds else np.zeros(len(images), bool)
    for row, probabilities in enumerate(answers.probabilities):
        yield {
            "label": None if is_withheld[row] else model.class_names[probabilities.argmax()],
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
    paths: Sequence[Any]  # Or images in memory.
    images: list[Any]  # Of the readable ones.
    errors: list[str | None]

    @property
    def unreadable(self) -> dict[str, str]:
        return {str(path): error for path, error in zip(self.paths, self.errors, strict=True) if error is not None}


def read_in_batches(model: Model, paths: Sequence[Source], title: str) -> Iterator[FileBatch]:
    """Threads read the next batch while the caller works on this one."""
    if len(paths) == 1:  # A thread would take longer to start.
        yield _batch(paths, [_read(model, paths[0])])
        return
    with progress.task(title, len(paths)) as advance, ThreadPoolExecutor(_READERS) as pool:
        ahead = pool.map(partial(_read, model), paths[:_BATCH])
        for start in range(0, len(paths), _BATCH):
            reads, ahead = ahead, pool.map(partial(_read, model), paths[start + _BATCH : start + 2 * _BATCH])
            yield (batch := _batch(paths[start : start + _BATCH], list(reads)))
            advance(len(batch.paths))


def _read(model: Model, source: Source) -> Any:
    try:
        with _PILLOW if isinstance(source, Image.Image) else nullcontext():
            return model.read(source)
    except UnreadableImage as error:
        return error.with_traceback(None)


def _batch(paths: Sequence[Source], reads: list[Any]) -> FileBatch:
    errors = [str(read) if isinstance(read, UnreadableImage) else None for read in reads]
    return FileBatch(paths, [read for read, error in zip(reads, errors, strict=True) if error is None], errors)
