"""What an export says of itself, in `classifier.json` and through a SavedModel's `description` signature."""

from dataclasses import asdict
from typing import Any

from dgtf import files
from dgtf.data.index import ClassMapping
from dgtf.errors import InputError
from dgtf.evaluation.abstention import OperatingPoint
from dgtf.networks.classifier import Classifier
from dgtf.settings.scale import Scale

FORMAT = 1
FILE = "classifier.json"
COPY_AGAIN = "Copy all of it again, or export it again."


def describe(
    classifier: Classifier, class_mapping: ClassMapping | None, point: OperatingPoint, quantize: str | None
) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "class_names": classifier.class_names,
        "image_size": list(classifier.image_size),
        "resize": classifier.resize,
        "interpolation": "bilinear, antialiased",
        "pixels": "RGB in 0..255; normalisation is inside the model",
        "scale": classifier.scale.to_json(),
        "quantize": quantize,
        "temperature": classifier.temperature,
        "class_mapping": class_mapping,
        "operating_point": asdict(point),
    }


class Described:
    """An export that is open. An older one's description lacks all but the class names."""

    def __init__(self, about: dict[str, Any], source: object) -> None:
        files.check_format(source, about.get("format", FORMAT), FORMAT)
        self.class_names: list[str] = about["class_names"]
        self.class_mapping: ClassMapping | None = about.get("class_mapping")
        self.image_size: Any = tuple(about.get("image_size", ()))
        self.resize: str = about.get("resize", "")
        self.scale = Scale.stored(about.get("scale"))
        self.point = OperatingPoint(**point) if (point := about.get("operating_point")) else None

    def operating_point(self, aim: float | None) -> OperatingPoint | None:
        if aim is not None and not (self.point and abs(self.point.accuracy - aim) < 1e-9):
            carried = f"the threshold for {self.point.accuracy:.1%}" if self.point else "no threshold for an accuracy"
            raise InputError(
                f"This export carries {carried}. For {aim:.1%}, give its run folder, "
                f"or export again with --abstain {100 * aim:g}%."
            )
        return self.point
