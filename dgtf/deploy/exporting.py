"""Export, check, and only then publish."""

import math
import statistics
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from dgtf import destinations, files
from dgtf.data.decoding import UnreadableImage
from dgtf.data.index import Index
from dgtf.data.opening import open_data
from dgtf.data.protocol import label_numbers
from dgtf.deploy.card import model_card
from dgtf.deploy.models import DESCRIPTION_FORMAT, REFERENCE, TFLITE, KerasModel, LiteModel, Model, SavedModel, versions
from dgtf.deploy.prediction import probabilities_of
from dgtf.deploy.savedmodel import write_savedmodel
from dgtf.deploy.tflite import write_tflite
from dgtf.deploy.tflite_metadata import LABELS, is_dgtfs, labels_text
from dgtf.destinations import Kind
from dgtf.errors import InputError, RunError
from dgtf.evaluation.archives import write_arrays
from dgtf.evaluation.evidence import run_reference
from dgtf.evaluation.reference import Reference
from dgtf.networks.classifier import Classifier
from dgtf.recipe.loading import locate
from dgtf.runs import Run

_SAMPLE, _SHORT_SAMPLE = 256, 32
_SMALL_DRIFT = 0.02
_DRIFT_LIMITS = {None: 1e-3, "float16": 0.02, "int8": 0.15}
_ACCURACY_LIMIT = 0.03
_CHANGED_LABELS_LIMIT = 0.05
_DESCRIPTION = Kind.record("a model's description", "format", "class_names", "image_size", "resize")
_CARD = Kind.starting("a model card", r"(?s)# Model card: .* exported by dgtf ")


@dataclass(frozen=True)
class Export:
    """Where an export is, and how it compared with the Keras model on validation images.

    Attributes:
        path: The SavedModel's version folder, or the TFLite file.
        images: How many validation images were compared.
        agreement: The share of them that got the Keras model's label.
        accuracy: The export's on them, as a fraction.
        keras_accuracy: The Keras model's on them.
        size_bytes: The export's size.
        latency_ms: The time that one image takes on this machine.
    """

    path: Path
    images: int
    agreement: float
    accuracy: float
    keras_accuracy: float
    size_bytes: int
    latency_ms: float


def export(
    run: str | Path,
    out: str | Path,
    *,
    format: str = "savedmodel",
    quantize: str | None = None,
    data: str | Path | None = None,
) -> Export:
    """Exports a finished run's classifier as `out/<next version>/` or `out/classifier.tflite`.

    `quantize` is "float16" or "int8", for TFLite. `data` is where the run's images are, if they have moved.
    """
    if format not in ("savedmodel", "tflite") or quantize not in _DRIFT_LIMITS:
        raise InputError("The format is savedmodel or tflite, and quantize is float16 or int8.")
    if quantize and format != "tflite":
        raise InputError("Only TFLite is quantized: add --format tflite.")
    finished, out = Run.finished(Path(run).expanduser()), destinations.check_folder(out, shared=True)
    if (out / "saved_model.pb").exists():
        raise InputError(f"{out} is a SavedModel. Give --out the folder that holds its versions, or another.")
    if format == "tflite":
        _check_tflite_files(out, finished.result["classes"])
    root = None if data is None else open_data(locate(data)).root
    finished.warn_if_untrained()
    validation = finished.rows("validation", root)
    if not any(map(Path.exists, _spread(validation).files)):
        raise InputError(f"The run's images are no longer in {validation.root}. Say where they are with --data PATH.")
    publisher = Publisher(finished.load_classifier(), finished.result, finished.recipe, validation)
    if format == "savedmodel":
        return publisher.savedmodel(out, run_reference(finished, root))
    return publisher.tflite(out, quantize, finished.rows("train", root))


def _check_tflite_files(folder: Path, class_names: list[str]) -> None:
    described = destinations.check_file(folder / "classifier.json", _DESCRIPTION)
    earlier = files.read_json(described, DESCRIPTION_FORMAT)["class_names"] if described.exists() else class_names
    texts = [labels_text(names).encode().split() for names in (earlier, class_names)]
    destinations.check_file(folder / LABELS, Kind("a list of labels", lambda path: path.read_bytes().split() in texts))
    destinations.check_file(folder / "MODEL_CARD.md", _CARD)
    destinations.check_file(folder / TFLITE, Kind("a model", is_dgtfs))


class Publisher:
    def __init__(
        self, classifier: Classifier, result: dict[str, Any], recipe: dict[str, Any], validation: Index
    ) -> None:
        self.classifier, self.result, self.recipe, self.validation = classifier, result, recipe, validation
        self.keras = KerasModel(classifier)

    def savedmodel(self, base: Path, reference: Reference, measured: np.ndarray | None = None) -> Export:
        """`measured` has the probabilities of all the validation images, if they are known: a short check will do."""
        # TF Serving ignores folders whose names are not numbers, so it never sees this one.
        with files.scratch(base) as staged:
            write_savedmodel(self.classifier, staged, reference)
            checked = self._check(SavedModel(staged), staged, None, measured)
            self._describe(staged / "assets.extra", "SavedModel", checked)
            write_arrays(staged / "assets.extra" / REFERENCE, reference)
            with FileLock(base / ".lock"):
                published = staged.rename(base / str(max(versions(base), default=0) + 1))
        return replace(checked, path=published)

    def tflite(self, folder: Path, quantize: str | None, train: Index) -> Export:
        with files.filling(folder, last=TFLITE) as staged:
            model = staged / TFLITE
            files.write_json(model.with_suffix(".json"), self._description(quantize))
            if quantize == "int8":
                self._write_int8(model, self._pixels(_spread(train)))
            else:
                write_tflite(self.classifier, model, quantize)
            checked = self._check(LiteModel(model), model, quantize)
            self._describe(staged, f"TFLite, {quantize or 'float32'}", checked, quantize)
        return replace(checked, path=folder / model.name)

    def _write_int8(self, path: Path, images: list[np.ndarray]) -> None:
        """TFLite sets each range by the most extreme value that it meets, so one odd image coarsens all the rest.

        If all of `images` calibrate badly, smaller samples are tried, and the one nearest to Keras is kept.
        """
        judged = images[::2]
        expected = np.concatenate(
            [self.keras.answer(judged[at : at + 32]).probabilities for at in range(0, len(judged), 32)]
        )
        models = {}
        for start, stride in ((0, 1), (8, 16), (32, 64), (1, 64), (49, 64)):
            write_tflite(self.classifier, path, "int8", images[start % len(images) :: stride])
            found = LiteModel(path).answer(judged).probabilities
            models[_disagrees(found, expected), _drift(found, expected)] = path.read_bytes()
            if min(models) < (False, _SMALL_DRIFT):
                break
        path.write_bytes(models[min(models)])

    def _pixels(self, rows: Index) -> list[np.ndarray]:
        images = []
        for path in rows.files:
            try:
                images.append(self.keras.read(path))
            except UnreadableImage as error:
                raise InputError(f"Cannot calibrate on {path}: {error}. Restore it, or pass --data.") from None
        return images

    def _check(self, exported: Model, path: Path, quantize: str | None, measured: np.ndarray | None = None) -> Export:
        places = _spread_places(len(self.validation), _SAMPLE if measured is None else _SHORT_SAMPLE)
        rows = self.validation[places]
        found, unreadable = probabilities_of(exported, rows.files)
        is_read = np.array([str(file) not in unreadable for file in rows.files])
        if not len(rows := rows[is_read]):
            raise InputError(f"No validation image in {rows.root} can be read, so the export cannot be checked.")
        expected = probabilities_of(self.keras, rows.files)[0] if measured is None else measured[places[is_read]]
        labels = label_numbers(rows.labels, self.classifier.class_names)
        accuracy, keras_accuracy = (float(np.mean(each.argmax(axis=1) == labels)) for each in (found, expected))
        drift = _drift(found, expected)
        agreement = float(np.mean(found.argmax(axis=1) == expected.argmax(axis=1)))
        if (
            not drift <= _DRIFT_LIMITS[quantize]
            or keras_accuracy - accuracy > max(_ACCURACY_LIMIT, 3 / len(rows))
            or (quantize and _disagrees(found, expected))  # In float32, only a tie can change a label.
        ):
            raise RunError(
                f"The export failed its check, and was not published: it scores {accuracy:.1%} where Keras scores "
                f"{keras_accuracy:.1%}, {1 - agreement:.1%} of the labels changed, "
                f"and {drift:.1%} of the probability moved."
                + (" Try --quantize float16." if quantize == "int8" else "")
            )
        size = sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
        latency = _latency_ms(exported, rows.files[0]) if measured is None else math.nan
        return Export(path, len(rows), agreement, accuracy, keras_accuracy, size, latency)

    def _description(self, quantize: str | None) -> dict[str, Any]:
        return {
            "format": DESCRIPTION_FORMAT,
            "class_names": self.classifier.class_names,
            "image_size": list(self.classifier.image_size),
            "resize": self.classifier.resize,
            "interpolation": "bilinear, antialiased",
            "pixels": "RGB in 0..255; normalisation is inside the model",
            "quantize": quantize,
            "temperature": self.classifier.temperature,
            "class_mapping": self.result.get("class_mapping"),
        }

    def _describe(self, folder: Path, kind: str, checked: Export, quantize: str | None = None) -> None:
        files.write_json(folder / "classifier.json", self._description(quantize))
        files.write_text(folder / LABELS, labels_text(self.classifier.class_names))
        files.write_text(folder / "MODEL_CARD.md", model_card(self.result, self.recipe, kind, asdict(checked)))


def _disagrees(found: np.ndarray, expected: np.ndarray) -> bool:
    """Whether too many labels changed. Accuracy alone misses this: changes for better and for worse cancel."""
    changed = int(np.sum(found.argmax(axis=1) != expected.argmax(axis=1)))
    return changed > max(1, _CHANGED_LABELS_LIMIT * len(found))


def _drift(found: np.ndarray, expected: np.ndarray) -> float:
    """The share of an image's probability that moved between classes, on average."""
    return float(np.abs(found - expected).sum(axis=1).mean() / 2)


def _spread(rows: Index) -> Index:
    """A sample from all through the rows, and so from every domain and most classes."""
    return rows[_spread_places(len(rows), _SAMPLE)]


def _spread_places(total: int, most: int) -> np.ndarray:
    return np.linspace(0, total - 1, min(total, most)).astype(int)


def _latency_ms(model: Model, path: Path) -> float:
    image, seconds = [model.read(path)], []
    for _ in range(9):
        start = time.perf_counter()
        model.answer(image)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)
