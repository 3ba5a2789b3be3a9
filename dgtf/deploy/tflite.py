"""A TFLite model of built-in operators: RGB in 0..255 in, class probabilities out."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from dgtf.deploy.tflite_metadata import with_metadata
from dgtf.errors import RunError
from dgtf.keras_internals import all_layers
from dgtf.networks.classifier import Classifier
from dgtf.quiet import hushed


def suits_fixed_ranges(classifier: Classifier) -> bool:
    """A transformer has a few features hundreds of times as large as the rest, which one range rounds to nothing."""
    return not any(isinstance(layer, keras.layers.LayerNormalization) for layer in all_layers(classifier))


def write_tflite(
    classifier: Classifier, path: Path, quantize: str | None, calibration: Sequence[np.ndarray] = ()
) -> None:
    """With `calibration` images, int8 is integer throughout. Without, ranges are found anew for each image."""
    archive = keras.export.ExportArchive()
    archive.track(classifier)
    signature = [tf.TensorSpec([1, *classifier.image_size, 3], tf.float32, "images")]
    archive.add_endpoint(
        "serving_default", lambda images: {"probabilities": classifier.probabilities(images)}, signature
    )
    with tempfile.TemporaryDirectory() as folder, hushed():
        archive.write_out(folder, verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        if quantize:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if quantize == "float16":
            converter.target_spec.supported_types = [tf.float16]
        elif calibration:
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
            converter.inference_input_type = converter.inference_output_type = tf.uint8
            converter.representative_dataset = lambda: _spanning_all_levels(calibration)
        try:
            model = converter.convert()
        except Exception as error:  # The converter's own error class is private.
            raise RunError(
                f"TFLite cannot express this classifier in built-in operators: {str(error)[:300]}"
            ) from error
    path.write_bytes(with_metadata(model, classifier.class_names))


def _spanning_all_levels(images: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """With one black and one white pixel, the input's scale comes out as 1: it takes plain bytes."""
    for image in images:
        sample = image[None].astype(np.float32)
        sample[0, 0, 0], sample[0, -1, -1] = 0, 255
        yield [sample]
