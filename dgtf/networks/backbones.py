"""The built-in backbones, each as a staged classifier."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
from keras import layers

from dgtf.errors import InputError
from dgtf.networks.batch_norm import FusedBatchNorm
from dgtf.networks.classifier import Classifier
from dgtf.networks.staging import cut_into_stages
from dgtf.settings.models import ConvNetSettings, ModelSettings

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_RESNET = {
    "input_conv_filters": [64],
    "input_conv_kernel_sizes": [7],
    "stackwise_num_filters": [64, 128, 256, 512],
    "stackwise_num_strides": [1, 2, 2, 2],
}


def convnet(settings: ConvNetSettings, *, image_size: tuple[int, int], class_names: Sequence[str]) -> Classifier:
    """The ConvNet of Digits-DG. Each stage ends on a ReLU, as VDN's Table 6 splits it."""
    if min(image_size) < 16:
        raise InputError("The ConvNet halves its images four times: set data.image_size to 16 or more.")
    images = keras.Input((*image_size, 3))
    x = layers.Rescaling(1 / 127.5, -1)(images)
    blocks = [f"block{number}" for number in range(1, 5)]
    for name in blocks:
        x = layers.Conv2D(settings.width, 3, padding="same", activation="relu", name=name)(x)
        x = layers.MaxPooling2D(dtype=keras.config.floatx())(x)
    model = keras.Model(images, _logits(len(class_names))(layers.Flatten()(x)))
    return Classifier.from_model(model, blocks, class_names=class_names)


def _pyramid(
    class_name: str,
    architecture: dict[str, Any],
    settings: ModelSettings,
    *,
    image_size: tuple[int, int],
    class_names: Sequence[str],
) -> Classifier:
    """A KerasHub convolutional backbone, with the stages layer1 to layer4 at strides 4 to 32."""
    if min(image_size) < 32:
        raise InputError(f"{settings.backbone} halves its images five times: set data.image_size to 32 or more.")
    backbone = _keras_hub_backbone(class_name, architecture, settings, image_size)
    last_layers = [tensor._keras_history.operation.name for tensor in backbone.pyramid_outputs.values()]
    pooled = layers.GlobalAveragePooling2D()(backbone.output)
    # A plain functional model, so that opening a saved classifier does not need KerasHub.
    model = keras.Model(backbone.input, _logits(len(class_names))(pooled))
    faster = keras.models.clone_model(model, clone_function=_faster_layer)
    faster.set_weights(model.get_weights())
    first, *rest = cut_into_stages(faster, {f"layer{n}": name for n, name in enumerate(last_layers, start=1)})
    normalise = layers.Rescaling(
        [1 / (255 * deviation) for deviation in _IMAGENET_DEVIATION],
        [-mean / deviation for mean, deviation in zip(_IMAGENET_MEAN, _IMAGENET_DEVIATION, strict=True)],
        dtype=keras.config.floatx(),
    )
    first = keras.Sequential([keras.Input((*image_size, 3)), normalise, first], name=first.name)
    return Classifier([first, *rest], image_size=image_size, class_names=class_names)


def _keras_hub_backbone(
    class_name: str, architecture: dict[str, Any], settings: ModelSettings, image_size: tuple[int, int]
) -> keras.Model:
    import keras_hub  # Six seconds that the ConvNet does not need.

    if not settings.weights:
        return getattr(keras_hub.models, class_name)(**architecture, image_shape=(*image_size, 3))
    try:
        backbone = keras_hub.models.Backbone.from_preset(settings.weights, image_shape=(*image_size, 3))
    except Exception as error:  # KerasHub passes on whatever each hub's client raises.
        example = "resnet50" if settings.backbone == "resnet50" else "resnet18"
        raise InputError(
            f"Cannot get the weights '{settings.weights}' ({type(error).__name__}). Check the name and the "
            f"connection, or choose others, as in --set model.weights=hf://timm/{example}.a1_in1k. "
            "A local preset folder works too, and --set model.weights= starts from random weights."
        ) from error
    found = backbone.get_config()
    if any(found.get(key) != value for key, value in architecture.items()):
        raise InputError(
            f"The weights '{settings.weights}' are not those of a {settings.backbone}. "
            "Change model.backbone and model.weights together."
        )
    return backbone


def _faster_layer(layer: keras.Layer) -> keras.Layer:
    config = layer.get_config()
    if isinstance(layer, layers.BatchNormalization):
        return FusedBatchNorm.from_config({**config, "momentum": 0.9})
    if isinstance(layer, layers.MaxPooling2D):
        config["dtype"] = keras.config.floatx()  # XLA has no second derivative for it in half precision.
    return type(layer).from_config(config)


def _logits(count: int) -> keras.Layer:
    return layers.Dense(count, name="logits", dtype=keras.config.floatx())


BACKBONES: dict[str, Callable[..., Classifier]] = {
    "convnet": convnet,
    "resnet18": partial(
        _pyramid, "ResNetBackbone", {**_RESNET, "stackwise_num_blocks": [2, 2, 2, 2], "block_type": "basic_block"}
    ),
    "resnet50": partial(
        _pyramid,
        "ResNetBackbone",
        {**_RESNET, "stackwise_num_blocks": [3, 4, 6, 3], "block_type": "bottleneck_block"},
    ),
    "densenet121": partial(_pyramid, "DenseNetBackbone", {"stackwise_num_repeats": [6, 12, 24, 16]}),
}
