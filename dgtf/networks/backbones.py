"""The built-in backbones, each as a staged classifier."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
from keras import layers

from dgtf.errors import InputError
from dgtf.keras_internals import layer_that_gave
from dgtf.networks.any_preset import any_preset
from dgtf.networks.batch_norm import FusedBatchNorm
from dgtf.networks.classifier import Classifier
from dgtf.networks.dinov2 import dinov2
from dgtf.networks.pooling import MaxPool
from dgtf.networks.presets import imagenet_normalisation, keras_hub_backbone, logits_layer
from dgtf.networks.staging import cut_into_stages
from dgtf.networks.winograd import WinogradConv2D
from dgtf.settings.models import ConvNetSettings, ModelSettings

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
        x = WinogradConv2D(settings.width, 3, padding="same", activation="relu", name=name)(x)
        x = MaxPool()(x)
    model = keras.Model(images, logits_layer(len(class_names))(layers.Flatten()(x)))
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
    backbone = keras_hub_backbone(class_name, settings, architecture, {}, image_shape=(*image_size, 3))
    last_layers = [layer_that_gave(tensor).name for tensor in backbone.pyramid_outputs.values()]
    pooled = layers.GlobalAveragePooling2D()(backbone.output)
    # A plain functional model, so that opening a saved classifier does not need KerasHub.
    model = keras.Model(backbone.input, logits_layer(len(class_names))(pooled))
    faster = keras.models.clone_model(model, clone_function=_faster_layer, call_function=_padded_evenly)
    faster.set_weights(model.get_weights())
    first, *rest = cut_into_stages(faster, {f"layer{n}": name for n, name in enumerate(last_layers, start=1)})
    first = keras.Sequential([keras.Input((*image_size, 3)), imagenet_normalisation(), first], name=first.name)
    return Classifier([first, *rest], image_size=image_size, class_names=class_names)


def _faster_layer(layer: keras.Layer) -> keras.Layer:
    config = layer.get_config()
    if isinstance(layer, layers.BatchNormalization):
        return FusedBatchNorm.from_config({**config, "momentum": 0.9})
    if isinstance(layer, layers.Conv2D):
        return WinogradConv2D.from_config(config)
    if isinstance(layer, layers.MaxPooling2D):
        return MaxPool.from_config(config)
    return type(layer).from_config(config)


def _padded_evenly(layer: keras.Layer, *inputs: Any, **options: Any) -> Any:
    """As PyTorch pads, which trained the weights. With a stride, "same" is lopsided, and KerasHub's DenseNet has it."""
    if getattr(layer, "padding", None) != "same" or layer.strides == (1, 1):
        return layer(*inputs, **options)
    side, _ = layer.kernel_size if isinstance(layer, layers.Conv2D) else layer.pool_size
    layer.padding = "valid"
    return layer(layers.ZeroPadding2D(side // 2)(*inputs), **options)  # Zeros suit max pooling too, after a ReLU.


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
    "dinov2": dinov2,
    "keras_hub": any_preset,
}
