"""ResNets in the format of Hugging Face Transformers, which KerasHub does not read.

`microsoft/resnet-18` is one: it holds torchvision's weights, from which both papers start.
"""

import json
import re
from pathlib import Path
from typing import Any

import keras
from safetensors.numpy import load_file

_NORM_WEIGHTS = ("weight", "bias", "running_mean", "running_var")


def load(preset: str, backbone_class: type[keras.Model], **options: Any) -> keras.Model | None:
    """KerasHub's ResNet with the weights of `preset`, or None if that is in another format."""
    if not Path(preset).is_dir():
        return None
    config = json.loads(Path(preset, "config.json").read_text("utf-8"))
    if config.get("model_type") != "resnet":
        return None
    if config.get("downsample_in_first_stage") or config.get("downsample_in_bottleneck"):
        raise NotImplementedError("KerasHub's ResNet has its strides elsewhere")
    is_basic = config["layer_type"] == "basic"
    backbone = backbone_class(
        input_conv_filters=[config["embedding_size"]],
        input_conv_kernel_sizes=[7],
        stackwise_num_filters=[width // (1 if is_basic else 4) for width in config["hidden_sizes"]],
        stackwise_num_blocks=config["depths"],
        stackwise_num_strides=[1, 2, 2, 2],
        block_type="basic_block" if is_basic else "bottleneck_block",
        **options,
    )
    stored = load_file(Path(preset, "model.safetensors"))
    tensors = {name.removeprefix("resnet."): values for name, values in stored.items()}
    for layer in backbone.layers:
        if isinstance(layer, keras.layers.Conv2D):
            layer.set_weights([tensors[f"{_their_name(layer.name)}.convolution.weight"].transpose(2, 3, 1, 0)])
        elif isinstance(layer, keras.layers.BatchNormalization):
            layer.set_weights([tensors[f"{_their_name(layer.name)}.normalization.{name}"] for name in _NORM_WEIGHTS])
    return backbone


def _their_name(layer: str) -> str:
    """KerasHub numbers a block's shortcut 0, and its convolutions from 1."""
    if not (found := re.match(r"stack(\d+)_block(\d+)_(\d)", layer)):
        return "embedder.embedder"
    stage, block, number = map(int, found.groups())
    return f"encoder.stages.{stage}.layers.{block}." + (f"layer.{number - 1}" if number else "shortcut")
