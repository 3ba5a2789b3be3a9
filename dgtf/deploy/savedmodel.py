"""A SavedModel that holds the classifier alone, and loads with nothing but TensorFlow."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

from dgtf.data.pixels.decoding import encode
from dgtf.data.pixels.open_ended import END_MARKER, FILLERS
from dgtf.data.pixels.resizing import eight_bits, resize_image
from dgtf.deploy.answers import ASSESS
from dgtf.deploy.orientation import upright
from dgtf.evaluation.abstention import OperatingPoint
from dgtf.evaluation.inference import never_alone
from dgtf.evaluation.outputs import Observation, Outputs
from dgtf.evaluation.reference import Reference
from dgtf.networks.classifier import Classifier
from dgtf.settings.scale import Scale

_BYTES = [tf.TensorSpec([None], tf.string, "image_bytes")]
_PIXELS = [tf.TensorSpec([None, None, None, 3], tf.uint8, "images")]
_ROWS = [tf.TensorSpec([None], tf.int32, "rows")]
_MUST_COMPILE = "_XlaMustCompile"
Tensors = dict[str, tf.Tensor]


def write_savedmodel(
    classifier: Classifier, folder: Path, reference: Reference, point: OperatingPoint, about: dict[str, Any]
) -> None:
    size, names, observe = classifier.image_size, classifier.class_names, Observation(classifier)

    @_traced([tf.TensorSpec([None, *size, 3], tf.uint8)])
    def features(images: tf.Tensor) -> Tensors:
        return vars(observe.apart(never_alone(observe, classifier, tf.cast(images, tf.float32))))

    def labelled(found: Tensors) -> Tensors:
        probabilities = tf.nn.softmax(found["logits"] / classifier.temperature)
        return {"label": tf.gather(names, tf.argmax(probabilities, axis=1)), "probabilities": probabilities}

    def assessed(found: Tensors) -> Tensors:
        answer, familiarity = labelled(found), reference.familiarity(Outputs(**found), tf.experimental.numpy)
        abstain = point.withholds(answer["probabilities"], familiarity, tf.experimental.numpy)
        return {**answer, "familiarity": familiarity, "abstain": abstain}

    def fitted(image: tf.Tensor) -> tf.Tensor:
        return resize_image(image, size, classifier.resize)

    @_traced(_BYTES)
    def from_bytes(image_bytes: tf.Tensor) -> Tensors:
        # One at a time: a photograph can take a gigabyte before it is resized.
        one_by_one = {"fn_output_signature": tf.uint8, "parallel_iterations": 1}
        return features(tf.map_fn(lambda data: fitted(_decode(data, classifier.scale)), image_bytes, **one_by_one))

    @_traced(_PIXELS)
    def from_pixels(images: tf.Tensor) -> Tensors:
        return features(tf.map_fn(fitted, images))

    def constant(name: str, value: object) -> Callable[[tf.Tensor], Tensors]:
        # TF Serving wants an input, and a batch dimension on every output.
        return lambda rows: {name: tf.repeat(tf.constant([value]), tf.shape(rows)[0], axis=0)}

    # `tf.saved_model.save` would give a model that loads in Python but not in TF Serving's session.
    archive = keras.export.ExportArchive()  # It finds the weights itself. `track` would store them twice.
    archive.add_endpoint("serving_default", lambda image_bytes: labelled(from_bytes(image_bytes)), _BYTES)
    archive.add_endpoint("pixels", lambda images: labelled(from_pixels(images)), _PIXELS)
    archive.add_endpoint(ASSESS, lambda image_bytes: assessed(from_bytes(image_bytes)), _BYTES)
    archive.add_endpoint(f"{ASSESS}_pixels", lambda images: assessed(from_pixels(images)), _PIXELS)
    archive.add_endpoint("features", lambda image_bytes: from_bytes(image_bytes), _BYTES)
    archive.add_endpoint("class_names", constant("class_names", names), _ROWS)
    archive.add_endpoint("description", constant("description", json.dumps(about)), _ROWS)
    archive.write_out(str(folder), verbose=False)
    _free_of_xla(folder)
    _write_warmup(folder / "assets.extra" / "tf_serving_warmup_requests", size)


def _traced(signature: list[tf.TensorSpec]) -> Callable[[Callable[..., Tensors]], Callable[..., Tensors]]:
    """Once, for all the endpoints that call it. Saving would trace a plain `tf.function` again."""
    return lambda function: tf.function(function, autograph=False).get_concrete_function(*signature)


def _free_of_xla(folder: Path) -> None:
    """Keras marks grouped convolutions to be compiled. TF Serving turns XLA off, and they run as well without it."""
    file = folder / "saved_model.pb"
    model = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    if marked := [part for part in _parts(model.meta_graphs[0].graph_def) if _MUST_COMPILE in part.attr]:
        for part in marked:
            del part.attr[_MUST_COMPILE]
        file.write_bytes(model.SerializeToString())
        (folder / "fingerprint.pb").unlink(missing_ok=True)  # It is optional, and was of the graph as it stood.


def needs_xla(graph: Any) -> bool:
    """A session in Python would compile what TF Serving refuses to."""
    return any(_MUST_COMPILE in part.attr or getattr(part, "op", "").startswith("Xla") for part in _parts(graph))


def _parts(graph: Any) -> list[Any]:
    return [*graph.node, *(part for function in graph.library.function for part in (function, *function.node_def))]


def _decode(data: tf.Tensor, scale: Scale) -> tf.Tensor:
    """Gives the pixels that `dgtf.data.pixels.decoding` does."""
    is_jpeg = tf.io.is_jpeg(data)
    is_known = is_jpeg | tf.equal(tf.strings.substr(data, 0, 4), b"\x89PNG")
    with tf.control_dependencies([tf.debugging.Assert(is_known, ["image_bytes must be JPEG or PNG"])]):
        return upright(tf.cond(is_jpeg, lambda: _decode_jpeg(data), lambda: _decode_png(data, scale)), data)


def _decode_jpeg(data: tf.Tensor) -> tf.Tensor:
    def decoded(whole: tf.Tensor) -> tf.Tensor:
        return tf.io.decode_jpeg(whole, channels=3, dct_method="INTEGER_ACCURATE")  # As Pillow decodes.

    def completed() -> tf.Tensor:
        body = tf.strings.substr(data, 0, length - tf.cast(tf.strings.substr(data, length - 1, 1) == b"\xff", tf.int32))
        first, second = (decoded(tf.strings.join([body, filler + END_MARKER])) for filler in FILLERS)
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(first == second), ["a JPEG is cut short"])]):
            return tf.identity(first)

    length = tf.strings.length(data)
    return tf.cond(tf.strings.substr(data, length - 2, 2) == END_MARKER, lambda: decoded(data), completed)


def _decode_png(data: tf.Tensor, scale: Scale) -> tf.Tensor:
    def deep() -> tf.Tensor:
        colour, alpha = tf.split(tf.cast(tf.io.decode_png(data, 4, tf.uint16), tf.int32), [3, 1], axis=-1)
        return tf.concat([eight_bits(colour, scale), tf.cast(alpha // 256, tf.uint8)], axis=-1)

    is_deep = tf.strings.substr(data, 24, 1) == b"\x10"  # The header's bit depth.
    pixels = tf.cond(is_deep, deep, lambda: tf.io.decode_png(data, 4))
    colour, alpha = tf.split(tf.cast(pixels, tf.float32), [3, 1], axis=-1)
    return tf.cast(tf.round(255 - (255 - colour) * alpha / 255), tf.uint8)  # On white.


def _write_warmup(path: Path, size: tuple[int, int]) -> None:
    """Requests that TF Serving replays before it takes traffic. They hold no user's image."""
    grey = np.full((*size, 3), 128, np.uint8)
    inputs = {
        "serving_default": {"image_bytes": tf.make_tensor_proto([encode(grey, "JPEG"), encode(grey)])},
        "pixels": {"images": tf.make_tensor_proto(grey[None])},
    }
    inputs |= {ASSESS: inputs["serving_default"], f"{ASSESS}_pixels": inputs["pixels"]}
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, tensors in inputs.items():
            request = predict_pb2.PredictRequest(model_spec={"signature_name": signature}, inputs=tensors)
            writer.write(prediction_log_pb2.PredictionLog(predict_log={"request": request}).SerializeToString())
