"""Any of KerasHub's image backbones as a staged classifier, from its preset alone."""

import json
from collections.abc import Sequence
from pathlib import Path

import keras
from keras import layers

from dgtf.errors import InputError
from dgtf.keras_internals import all_layers, layer_calls
from dgtf.networks.backbone_part import BackbonePart
from dgtf.networks.classifier import Classifier
from dgtf.networks.presets import explained, fetch, logits_layer, normalisation
from dgtf.settings.models import ModelSettings

_MAP_STAGES = 4


def any_preset(settings: ModelSettings, *, image_size: tuple[int, int], class_names: Sequence[str]) -> Classifier:
    """Its stages are layer1 onwards: the last four sizes of map, or else each layer that gives tokens."""
    import keras_hub

    preset = fetch(settings)
    with explained(settings):
        backbone = keras_hub.models.Backbone.from_preset(preset)
    shapes = [tuple(each.shape[1:]) for each in backbone.inputs]
    if [len(shape) for shape in shapes] != [3] or [len(each.shape) for each in backbone.outputs] not in ([3], [4]):
        raise InputError(f"'{settings.weights}' is not a backbone from one image to its features. Choose another.")
    if None not in (own := shapes[0][:2]) and own != image_size:
        raise InputError(f"'{settings.weights}' takes one size of image: set data.image_size to {list(own)}.")
    for layer in all_layers(backbone):
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.9  # Pretraining's 0.99 would lag behind a short run.

    has_maps = len(backbone.outputs[0].shape) == 4
    stages, x, start = [], keras.Input((*image_size, 3)), 0
    for number, stop in enumerate(_stage_ends(backbone, image_size, has_maps=has_maps), start=1):
        before = [] if start else [_its_normalisation(settings, preset)]
        inputs = keras.Input(x.shape[1:], dtype=x.dtype)
        stages.append(keras.Sequential([inputs, *before, BackbonePart(backbone, start, stop)], name=f"layer{number}"))
        x, start = stages[-1].outputs[0], stop
    x = keras.Input(x.shape[1:], dtype=x.dtype)
    if getattr(backbone, "use_class_token", False):
        pooled = x[:, 0]
    else:
        pooled = (layers.GlobalAveragePooling2D() if has_maps else layers.GlobalAveragePooling1D())(x)
    head = keras.Model(x, logits_layer(len(class_names))(pooled), name="head")
    return Classifier([*stages, head], image_size=image_size, class_names=class_names)


def _stage_ends(backbone: keras.Model, image_size: tuple[int, int], *, has_maps: bool) -> list[int]:
    """How many of the backbone's calls each stage has made when it ends. No skip connection crosses those places."""
    calls = layer_calls(backbone)
    last_use = {id(tensor): place for place, call in enumerate(calls, start=1) for tensor in call.input_tensors}
    ends, needed_until, start, x = {}, last_use[id(backbone.inputs[0])], 0, keras.Input((*image_size, 3))
    for place, call in enumerate(calls, start=1):
        if (needed_until <= place and len(call.outputs) == 1) or place == len(calls):
            x, start = BackbonePart(backbone, start, place)(x), place
            if len(x.shape) == (4 if has_maps else 3) and not isinstance(call.operation, layers.ZeroPadding2D):
                ends[x.shape[1:3] if has_maps else place] = place
        needed_until = max(needed_until, *(last_use.get(id(tensor), place) for tensor in call.outputs))
    return list(ends.values())[-_MAP_STAGES if has_maps else 0 :]


def _its_normalisation(settings: ModelSettings, preset: str) -> keras.Layer:
    import keras_hub

    with explained(settings):
        if (converter := keras_hub.layers.ImageConverter.from_preset(preset)) is None:
            # KerasHub does not read this from a preset of Hugging Face Transformers.
            stated = json.loads(Path(preset, "preprocessor_config.json").read_text("utf-8"))
            return normalisation(stated["image_mean"], stated["image_std"])
    return layers.Rescaling(converter.scale or 1, converter.offset or 0, dtype=keras.config.floatx())
