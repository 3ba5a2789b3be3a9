"""Pretrained weights, through KerasHub."""

from typing import Any

import keras

from dgtf.errors import InputError
from dgtf.networks import transformers_resnet
from dgtf.settings.models import ModelSettings

_EXAMPLES = {"resnet50": "hf://timm/resnet50.a1_in1k", "dinov2": "hf://facebook/dinov2-small"}


def keras_hub_backbone(
    class_name: str, settings: ModelSettings, architecture: dict[str, Any], size: dict[str, Any], **options: Any
) -> keras.Model:
    """The preset that `settings` names, which must have `architecture`; or without one, random weights of `size`."""
    import keras_hub  # Six seconds that the ConvNet does not need.

    expected = getattr(keras_hub.models, class_name)
    if not settings.weights:
        return expected(**architecture, **size, **options)
    try:
        backbone = transformers_resnet.load(settings.weights, keras_hub.models.ResNetBackbone, **options)
        if backbone is None:
            backbone = keras_hub.models.Backbone.from_preset(settings.weights, **options)
    except Exception as error:  # KerasHub passes on whatever each hub's client raises.
        example = _EXAMPLES.get(settings.backbone, "hf://microsoft/resnet-18")
        raise InputError(
            f"Cannot get the weights '{settings.weights}' ({type(error).__name__}). Check the name and the "
            f"connection, or choose others, as in --set model.weights={example}. "
            "A local preset folder works too, and --set model.weights= starts from random weights."
        ) from error
    found = backbone.get_config()
    if not isinstance(backbone, expected) or any(found.get(key) != value for key, value in architecture.items()):
        raise InputError(
            f"The weights '{settings.weights}' are not those of a {settings.backbone} that dgtf can use. "
            "Change model.backbone and model.weights together."
        )
    return backbone


def imagenet_normalisation() -> keras.Layer:
    means, deviations = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    return keras.layers.Rescaling(
        [1 / (255 * deviation) for deviation in deviations],
        [-mean / deviation for mean, deviation in zip(means, deviations, strict=True)],
        dtype=keras.config.floatx(),
    )


def logits_layer(count: int) -> keras.Layer:
    return keras.layers.Dense(count, name="logits", dtype=keras.config.floatx())
