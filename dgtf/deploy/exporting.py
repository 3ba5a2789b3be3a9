"""Export, check, and only then publish."""

import logging
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from dgtf import destinations, files
from dgtf.data.index import Index
from dgtf.data.opening import open_data
from dgtf.data.places import evenly_spaced
from dgtf.deploy import description
from dgtf.deploy.card import model_card
from dgtf.deploy.checking import DRIFT_LIMITS, SAMPLE, Checker, Comparison
from dgtf.deploy.models import REFERENCE, TFLITE, KerasModel, LiteModel, SavedModel, versions
from dgtf.deploy.prediction import read_in_batches
from dgtf.deploy.savedmodel import needs_xla, write_savedmodel
from dgtf.deploy.tflite import suits_fixed_ranges, write_tflite
from dgtf.deploy.tflite_metadata import LABELS, is_dgtfs, labels_text
from dgtf.destinations import Kind
from dgtf.errors import InputError, RunError
from dgtf.evaluation.abstention import USUAL_AIM, OperatingPoint, checked_aim
from dgtf.evaluation.archives import write_arrays
from dgtf.evaluation.reference import Reference
from dgtf.evaluation.stored import run_reference, run_thresholds
from dgtf.networks.classifier import Classifier
from dgtf.recipe.loading import locate
from dgtf.runs import Run

log = logging.getLogger(__name__)

_SMALL_DRIFT = 0.02
# All of the calibration images, and then ever fewer: the first one's place, and the stride.
_CALIBRATIONS = ((0, 1), (8, 16), (32, 64), (1, 64), (49, 64))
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
        form: Its format and precision, in words.
        abstention: The confidence threshold that it carries, in words.
    """

    path: Path
    images: int
    agreement: float
    accuracy: float
    keras_accuracy: float
    size_bytes: int
    latency_ms: float
    form: str
    abstention: str


def export(
    run: str | Path,
    out: str | Path,
    *,
    format: str = "savedmodel",
    quantize: str | None = None,
    data: str | Path | None = None,
    abstain: float = USUAL_AIM,
) -> Export:
    """Exports a finished run's classifier as `out/<next version>/` or `out/classifier.tflite`.

    `quantize` is "float16" or "int8", for TFLite. `data` is where the run's images are, if they have moved.
    The export carries the confidence threshold at which the share `abstain` of its answers is right.
    """
    if format not in ("savedmodel", "tflite") or quantize not in DRIFT_LIMITS:
        raise InputError("The format is savedmodel or tflite, and quantize is float16 or int8.")
    if quantize and format != "tflite":
        raise InputError("Only TFLite is quantized: add --format tflite.")
    checked_aim(abstain)
    finished, out = Run.finished(Path(run).expanduser()), destinations.check_folder(out, shared=True)
    if (out / "saved_model.pb").exists():
        raise InputError(f"{out} is a SavedModel. Give --out the folder that holds its versions, or another.")
    if format == "tflite":
        _check_tflite_files(out, finished.result["classes"])
    root = None if data is None else open_data(locate(data)).root
    finished.warn_if_untrained()
    validation = finished.rows("validation", root)
    if not any(map(Path.exists, validation[evenly_spaced(len(validation), SAMPLE)].files)):
        raise InputError(f"The run's images are no longer in {validation.root}. Say where they are with --data PATH.")
    point = run_thresholds(finished, root).at(abstain)
    publisher = Publisher(finished.load_classifier(), finished.result, finished.recipe, validation, point)
    if format == "savedmodel":
        return publisher.savedmodel(out, run_reference(finished, root))
    return publisher.tflite(out, quantize, finished.rows("train", root))


def _check_tflite_files(folder: Path, class_names: list[str]) -> None:
    described = destinations.check_file(folder / description.FILE, _DESCRIPTION)
    earlier = files.read_json(described, description.FORMAT)["class_names"] if described.exists() else class_names
    texts = [labels_text(names).encode().split() for names in (earlier, class_names)]
    destinations.check_file(folder / LABELS, Kind("a list of labels", lambda path: path.read_bytes().split() in texts))
    destinations.check_file(folder / "MODEL_CARD.md", _CARD)
    destinations.check_file(folder / TFLITE, Kind("a model", is_dgtfs))


class Publisher:
    def __init__(
        self,
        classifier: Classifier,
        result: dict[str, Any],
        recipe: dict[str, Any],
        validation: Index,
        point: OperatingPoint,
    ) -> None:
        self.classifier, self.result, self.recipe, self.validation = classifier, result, recipe, validation
        self.keras, self.point = KerasModel(classifier), point

    def savedmodel(
        self, base: Path, reference: Reference, measured: np.ndarray | None = None, *, short: bool = False
    ) -> Export:
        """`measured` has the probabilities of all the validation images. With those, the check is always `short`."""
        rows, short = self.validation, short or measured is not None
        checker = Checker.short(self.keras, rows, measured) if short else Checker(self.keras, rows)
        # TF Serving ignores folders whose names are not numbers, so it never sees this one.
        with files.scratch(base) as staged:
            write_savedmodel(self.classifier, staged, reference, self.point, self._description(None))
            if needs_xla((exported := SavedModel(staged)).graph.graph_def):
                raise RunError("The export was not published: a layer of it needs XLA, which TF Serving turns off.")
            compared = _passed(checker.compare(exported, None), None)
            latency = math.nan if short else checker.latency_ms(exported)
            done = self._document(staged, staged / "assets.extra", "SavedModel", None, compared, latency)
            write_arrays(staged / "assets.extra" / REFERENCE, reference)
            with FileLock(base / ".lock"):
                published = staged.rename(base / str(max(versions(base), default=0) + 1))
        return replace(done, path=published)

    def tflite(self, folder: Path, quantize: str | None, train: Index) -> Export:
        checker = Checker(self.keras, self.validation)
        with files.filling(folder, last=TFLITE) as staged:
            model = staged / TFLITE
            files.write_json(staged / description.FILE, self._description(quantize))
            # For int8 this rounds the weights alone. If that fails so would more, and no time goes on calibrating.
            log.info("Converting to TFLite.")
            write_tflite(self.classifier, model, quantize)
            compared = _passed(checker.compare(LiteModel(model), quantize), quantize)
            form = "int8 with float32 input and output" if quantize == "int8" else quantize or "float32"
            if quantize == "int8" and suits_fixed_ranges(self.classifier):
                dynamic = model.read_bytes()
                self._calibrate(model, train)
                if (fixed := checker.compare(LiteModel(model), quantize)).passes(quantize):
                    compared, form = fixed, "int8 with uint8 input and output"
                else:
                    log.warning("In integers throughout, %s. So only the weights are stored as integers.", fixed)
                    model.write_bytes(dynamic)
            latency = checker.latency_ms(LiteModel(model))
            done = self._document(model, staged, f"TFLite, {form}", quantize, compared, latency)
        return replace(done, path=folder / TFLITE)

    def _calibrate(self, path: Path, train: Index) -> None:
        """TFLite sets each range by the most extreme value that it meets, so one odd image coarsens all the rest.

        If all the images calibrate badly, smaller samples are tried, and the one nearest to Keras is kept.
        """
        judge, images = Checker(self.keras, train[evenly_spaced(len(train), SAMPLE // 2)]), []
        for batch in read_in_batches(self.keras, train[evenly_spaced(len(train), SAMPLE)].files, "Reading"):
            for file, reason in batch.unreadable.items():
                raise InputError(f"Cannot calibrate on {file}: {reason}. Restore it, or pass --data.")
            images += batch.images
        models = {}
        for start, stride in _CALIBRATIONS:
            log.info("Calibrating on %d images.", len(sample := images[start % len(images) :: stride]))
            write_tflite(self.classifier, path, "int8", sample)
            compared = judge.compare(LiteModel(path), "int8")
            models[compared.strays("int8", len(compared)), compared.drift] = path.read_bytes()
            if min(models) < (False, _SMALL_DRIFT):
                break
        path.write_bytes(models[min(models)])

    def _description(self, quantize: str | None) -> dict[str, Any]:
        return description.describe(self.classifier, self.result.get("class_mapping"), self.point, quantize)

    def _document(
        self, path: Path, folder: Path, form: str, quantize: str | None, compared: Comparison, latency_ms: float
    ) -> Export:
        """Writes the files that go with the model at `path`."""
        size = sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
        agreement, abstention = 1 - compared.changed / len(compared), self.point.summary
        accuracy, keras_accuracy = compared.accuracies
        done = Export(path, len(compared), agreement, accuracy, keras_accuracy, size, latency_ms, form, abstention)
        files.write_json(folder / description.FILE, self._description(quantize))
        files.write_text(folder / LABELS, labels_text(self.classifier.class_names))
        files.write_text(folder / "MODEL_CARD.md", model_card(self.result, self.recipe, asdict(done)))
        return done


def _passed(compared: Comparison, quantize: str | None) -> Comparison:
    if not compared.passes(quantize):
        remedy = " Try --quantize float16." if quantize == "int8" else ""
        raise RunError(f"The export failed its check, and was not published: {compared}.{remedy}")
    return compared
