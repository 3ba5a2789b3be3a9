"""Pretrained weights, through KerasHub."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import keras
from huggingface_hub.errors import LocalEntryNotFoundError, RepositoryNotFoundError, RevisionNotFoundError

from dgtf.errors import InputError
from dgtf.networks import hub, transformers_resnet
from dgtf.settings.models import ModelSettings

_EXAMPLES = {
    "resnet50": "hf://timm/resnet50.a1_in1k",
    "dinov2": "hf://facebook/dinov2-small",
    "keras_hub": "hf://timm/mobilenetv3_small_100.lamb_in1k",
}


def keras_hub_backbone(
    class_name: str, settings: ModelSettings, architecture: dict[str, Any], size: dict[str, Any], **options: Any
) -> keras.Model:
    """The preset that `settings` names, which must have `architecture`; or without one, random weights of `size`."""
    import keras_hub  # Six seconds that the ConvNet does not need.

    expected = getattr(keras_hub.models, class_name)
    if not settings.weights:
        return expected(**architecture, **size, **options)
    preset = fetch(settings)
    with explained(settings):
        backbone = transformers_resnet.load(preset, keras_hub.models.ResNetBackbone, **options)
        if backbone is None:
            backbone = keras_hub.models.Backbone.from_preset(preset, **options)
    found = backbone.get_config()
    if not isinstance(backbone, expected) or any(found.get(key) != value for key, value in architecture.items()):
        raise InputError(
            f"The weights '{settings.weights}' are not those of a {settings.backbone} that dgtf can use. "
            "Change model.backbone and model.weights together."
        )
    return backbone


def fetch(settings: ModelSettings) -> str:
    with explained(settings):
        return hub.preset_of(settings.weights)


@contextmanager
def explained(settings: ModelSettings) -> Iterator[None]:
    """Turns a failure to get or read the weights into a message that gives its cause."""
    try:
        with redirect_stdout(io.StringIO()):  # Some of KerasHub's converters print each layer's name.
            yield
    except Exception as error:  # KerasHub passes on whatever each hub's client raises.
        example = _EXAMPLES.get(settings.backbone, "hf://microsoft/resnet-18")
        empty = "" if settings.backbone == "keras_hub" else ", and --set model.weights= starts from random weights"
        raise InputError(
            f"Cannot get the weights '{settings.weights}'. {_cause(error)} "
            f"Others may do, as in --set model.weights={example}. A local preset folder works too{empty}."
        ) from error


def _cause(error: Exception) -> str:
    said = (str(error).strip() or type(error).__name__).splitlines()[0].removeprefix("Got: ").rstrip(".")
    said = re.sub(r"://[^/@\s]+:[^/@\s]+@", "://", said)[:300]  # A proxy's address may hold its password.
    if isinstance(error, LocalEntryNotFoundError | RepositoryNotFoundError | RevisionNotFoundError):
        return f"They are not downloaded, and Hugging Face does not give them ({said}). Check the name and connection."
    if said.startswith("Unknown preset identifier"):  # KerasHub goes on to a list of several lines.
        return "That is no folder, no preset of KerasHub's, and no name such as hf://OWNER/NAME."
    if "model type `'resnet'`" in said:
        return f"{said}. dgtf has one: set model.backbone to resnet18 or resnet50."
    return f"{said}."


def imagenet_normalisation() -> keras.Layer:
    return normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def normalisation(means: Sequence[float], deviations: Sequence[float]) -> keras.Layer:
    """For RGB in 0..255, from the moments of RGB in 0..1."""
    return keras.layers.Rescaling(
        [1 / (255 * deviation) for deviation in deviations],
        [-mean / deviation for mean, deviation in zip(means, deviations, strict=True)],
        dtype=keras.config.floatx(),
    )


def logits_layer(count: int) -> keras.Layer:
    return keras.layers.Dense(count, name="logits", dtype=keras.config.floatx())
