"""Every form of a trained classifier, behind one interface."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from scipy.special import softmax

from dgtf import files
from dgtf.data.index import ClassMapping
from dgtf.data.opening import open_data
from dgtf.data.pixels.decoding import Source
from dgtf.data.pixels.resizing import load_image
from dgtf.deploy import description
from dgtf.deploy.answers import ASSESS, Answers
from dgtf.deploy.client import GrpcModel, RestModel
from dgtf.deploy.description import COPY_AGAIN, Described
from dgtf.deploy.signatures import NoSuchSignature, ServedModel
from dgtf.errors import InputError
from dgtf.evaluation.abstention import USUAL_AIM, OperatingPoint, Thresholds
from dgtf.evaluation.archives import read_arrays
from dgtf.evaluation.calibration import evidence_from
from dgtf.evaluation.inference import on_pixels
from dgtf.evaluation.outputs import Observer, Outputs
from dgtf.evaluation.reference import Reference
from dgtf.evaluation.stored import run_reference, run_thresholds
from dgtf.networks.classifier import Classifier
from dgtf.networks.hardware import full_float32
from dgtf.quiet import hushed
from dgtf.recipe.loading import locate
from dgtf.runs import Run, load_classifier
from dgtf.settings.scale import Scale

REFERENCE, TFLITE = "reference.npz", "classifier.tflite"

# Python has no other way to load a SavedModel into a session, whatever this notice says.
tf.get_logger().addFilter(lambda record: "saved_model.loader_impl" not in record.getMessage())


class Model(Protocol):
    class_names: list[str]
    class_mapping: ClassMapping | None  # How its run renamed classes, if this form of the model records that.
    scale: Scale

    def read(self, source: Source) -> Any:
        """One image as `answer` takes it. Raises `UnreadableImage`."""

    def start_assessing(self, data: str | Path | None = None) -> bool:
        """Makes `answer` give familiarity too, and says whether it can. `data` is as for `dgtf.shift`."""

    def operating_point(self, aim: float | None) -> OperatingPoint | None:
        """The one for that accuracy, or else the model's own. None if this form of the model has none."""

    def answer(self, images: list[Any]) -> Answers: ...


def open_model(model: str | Path | Classifier, timeout: float = 30.0) -> Model:
    if isinstance(model, Classifier):
        return KerasModel(model)
    if str(model).startswith(("http://", "https://")):
        return RestModel(str(model), timeout)
    if str(model).startswith("grpc://"):
        return GrpcModel(str(model), timeout)
    path = Path(model).expanduser()
    if source := Run.holding(path):
        source.warn_if_untrained()
    if path.is_file() and path.suffix.lower() == ".keras":
        is_own = source is not None and path.resolve() in (source.classifier_file, source.method_file)
        return KerasModel(load_classifier(path), source if is_own else None)
    if path.is_file() and path.suffix.lower() == ".tflite":
        return LiteModel(path)
    if Run(path).recipe_file.exists():
        run = Run.finished(path)
        return KerasModel(run.load_classifier(), run)
    saved = next(filter(_is_savedmodel, (path, path / str(max(versions(path), default=0)))), None)
    if saved and (path / TFLITE).exists():
        raise InputError(f"{path} holds both a SavedModel and a TFLite file. Give {saved} or {path / TFLITE}.")
    if saved:
        return SavedModel(saved)
    if (path / TFLITE).exists():
        return LiteModel(path / TFLITE)
    raise InputError(
        f"There is no model at {model}. Give a run folder, a .keras or .tflite file, a SavedModel's folder, "
        "http://HOST:8501/v1/models/NAME or grpc://HOST:8500/NAME."
    )


def _is_savedmodel(folder: Path) -> bool:
    return any((folder / part).exists() for part in ("saved_model.pb", "variables", "assets.extra"))


def no_reference(model: object) -> InputError:
    name = "This classifier" if isinstance(model, Classifier) else model
    return InputError(
        f"{name} does not hold what its sources look like, as TFLite files, lone Keras models and older SavedModels "
        "do not. Give its run folder or a new SavedModel, or for a Keras model some held-out source images with --data."
    )


def versions(base: Path) -> list[int]:
    """The version numbers in a folder of TF Serving's layout."""
    return [int(path.name) for path in base.glob("*") if path.name.isdecimal()]


class KerasModel:
    def __init__(self, classifier: Classifier, run: Run | None = None) -> None:
        self.classifier, self.class_names, self.run = classifier, classifier.class_names, run
        self.class_mapping = run.result.get("class_mapping") if run else None
        self.scale = classifier.scale
        self.reference: Reference | None = None
        self._thresholds: Callable[[], Thresholds] | None = None

    def read(self, source: Source) -> np.ndarray:
        return load_image(source, self.classifier.image_size, self.classifier.resize, self.scale)

    def start_assessing(self, data: str | Path | None = None) -> bool:
        rows = None if data is None else open_data(locate(data))
        if self.run:
            root = rows.root if rows else None
            self.reference = run_reference(self.run, root)
            self._thresholds = cache(partial(run_thresholds, self.run, root))
        elif rows:
            evidence = evidence_from(self.classifier, self._observer, rows)
            self.reference, self._thresholds = evidence.reference, cache(evidence.validation.thresholds)
        return self.reference is not None

    def operating_point(self, aim: float | None) -> OperatingPoint | None:
        return self._thresholds().at(aim or USUAL_AIM) if self._thresholds else None

    def answer(self, images: list[np.ndarray]) -> Answers:
        if self.reference is None:
            return Answers(self._probabilities(np.stack(images)))
        outputs = self.outputs(images)
        probabilities = softmax(outputs.logits / self.classifier.temperature, axis=1)
        return Answers(probabilities, self.reference.familiarity(outputs))

    def outputs(self, images: list[np.ndarray]) -> Outputs:
        return self._observer.of_pixels(np.stack(images))

    @cached_property
    def _observer(self) -> Observer:
        return Observer(self.classifier)

    @cached_property
    def _probabilities(self) -> Callable[[np.ndarray], np.ndarray]:
        return on_pixels(self.classifier.probabilities, self.classifier)


class SavedModel(ServedModel):
    """Runs in a graph session, as it does in TF Serving. Some models load in Python, and fail there."""

    def __init__(self, folder: Path) -> None:
        self._session, self._extra = tf.compat.v1.Session(graph=tf.Graph()), folder / "assets.extra"
        about = self._extra / description.FILE  # TF Serving does without it, so a copy may lack it.
        stored = files.read_json(about, description.FORMAT) if about.exists() else None
        try:
            with self._session.graph.as_default(), hushed():
                self.graph = tf.compat.v1.saved_model.load(self._session, ["serve"], str(folder))
                super().__init__(folder, stored)
        except InputError:
            raise
        except Exception as error:  # Each missing or cut file fails in its own way.
            raise InputError(
                f"{folder} is not a whole SavedModel from `dgtf export` ({type(error).__name__}). {COPY_AGAIN}"
            ) from error

    @cached_property
    def reference(self) -> Reference | None:
        if ASSESS not in self.graph.signature_def:
            return None
        return read_arrays(self._extra / REFERENCE, Reference, COPY_AGAIN)

    def outputs(self, images: list[bytes]) -> Outputs:
        return Outputs(**self._in_requests("features", images))

    @full_float32()
    def ask(self, signature: str, input_name: str, values: list[Any]) -> dict[str, np.ndarray]:
        if signature not in self.graph.signature_def:
            raise NoSuchSignature(f"{self.address} has no signature '{signature}'.")
        found = self.graph.signature_def[signature]
        feed = {found.inputs[input_name].name: np.array(values, object)}
        return self._session.run({name: output.name for name, output in found.outputs.items()}, feed)


class LiteModel(Described):
    def __init__(self, path: Path) -> None:
        from ai_edge_litert.interpreter import Interpreter

        about = files.read_json(path.with_suffix(".json"), description.FORMAT)
        if missing := sorted({"class_names", "image_size", "resize"} - about.keys()):
            raise InputError(f"{path.with_suffix('.json')} lacks '{missing[0]}'. {COPY_AGAIN}")
        super().__init__(about, path)
        try:
            with hushed():
                self._interpreter = Interpreter(model_content=path.read_bytes())
                self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise InputError(f"{path} is not a whole TFLite model ({str(error).strip()}). {COPY_AGAIN}") from None
        (self._input,), (self._output,) = self._interpreter.get_input_details(), self._interpreter.get_output_details()

    def read(self, source: Source) -> np.ndarray:
        return load_image(source, self.image_size, self.resize, self.scale)

    def start_assessing(self, data: str | Path | None = None) -> bool:
        return False

    def answer(self, images: list[np.ndarray]) -> Answers:
        return Answers(np.stack([self._run(image) for image in images]))

    def _run(self, image: np.ndarray) -> np.ndarray:
        scale, zero = self._input["quantization"]
        values = np.clip(np.round(image / scale + zero), 0, 255) if scale else image
        self._interpreter.set_tensor(self._input["index"], values[None].astype(self._input["dtype"]))
        self._interpreter.invoke()
        output = self._interpreter.get_tensor(self._output["index"])[0].astype(np.float32)
        scale, zero = self._output["quantization"]
        return (output - zero) * scale if scale else output
