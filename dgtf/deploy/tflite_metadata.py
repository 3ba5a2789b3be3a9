"""The labels and input normalisation that MediaPipe's and the Task Library's image classifiers look for.

Google's writers cannot be installed beside TensorFlow (tflite-support) or bring OpenCV (mediapipe). So the few
tables are built here, with their fields numbered as in TFLite's `metadata_schema.fbs`.
"""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

LABELS = "labels.txt"
_NAME = "dgtf classifier"
_RGB = _FEATURE_PROPERTIES = _NORMALIZATION_OPTIONS = b"\x01"
_IMAGE_PROPERTIES = _TENSOR_AXIS_LABELS = b"\x02"


def labels_text(class_names: Sequence[str]) -> str:
    return "".join(" ".join(name.splitlines()) + "\n" for name in class_names)


def is_dgtfs(model: Path) -> bool:
    return _NAME.encode() in model.read_bytes()


def with_metadata(content: bytes, class_names: Sequence[str]) -> bytes:
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    entry, buffer, buffers = schema.MetadataT(), schema.BufferT(), model.buffers or []
    entry.name, entry.buffer, buffer.data = "TFLITE_METADATA", len(buffers), list(_metadata())
    model.buffers, model.metadata = [*buffers, buffer], [*(model.metadata or ()), entry]
    file = io.BytesIO(flatbuffer_utils.convert_object_to_bytearray(model))
    with zipfile.ZipFile(file, "a") as archive:  # The files that metadata names follow the model, uncompressed.
        archive.writestr(zipfile.ZipInfo(LABELS), labels_text(class_names))
    return file.getvalue()


def _metadata() -> bytes:
    builder = flatbuffers.Builder()
    text = builder.CreateString

    def table(fields: dict[int, int | bytes]) -> int:
        """A field is the offset of something already built, or the one byte of an enum."""
        builder.StartObject(max(fields, default=-1) + 1)
        for number, value in fields.items():
            if isinstance(value, bytes):
                builder.PrependUint8Slot(number, value[0], 0)
            else:
                builder.PrependUOffsetTRelativeSlot(number, value, 0)
        return builder.EndObject()

    def list_of(item: int) -> int:
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    def number(value: float) -> int:
        return builder.CreateNumpyVector(np.array([value], np.float32))

    # The classifier normalises inside, so the caller must leave 0..255 as it is.
    mean_and_deviation = table({0: number(0), 1: number(1)})
    image = table(
        {
            0: text("image"),
            3: table({0: _IMAGE_PROPERTIES, 1: table({0: _RGB})}),
            4: list_of(table({0: _NORMALIZATION_OPTIONS, 1: mean_and_deviation})),
            5: table({0: number(255), 1: number(0)}),  # The largest and the smallest value.
        }
    )
    probabilities = table(
        {
            0: text("probabilities"),
            3: table({0: _FEATURE_PROPERTIES, 1: table({})}),
            5: table({0: number(1), 1: number(0)}),
            6: list_of(table({0: text(LABELS), 2: _TENSOR_AXIS_LABELS})),
        }
    )
    subgraph = table({2: list_of(image), 3: list_of(probabilities)})
    oldest_parser = text("1.0.0")
    builder.Finish(table({0: text(_NAME), 3: list_of(subgraph), 7: oldest_parser}), b"M001")
    return bytes(builder.Output())
