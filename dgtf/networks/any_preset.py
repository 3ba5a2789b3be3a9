"""Any of KerasHub's image backbones as a staged classifier, from its preset alone."""

import json
from collections.abc import Sequence

import keras
from keras import layers

from dgtf.errors import InputError
from dgtf.keras_internals import all_layers
from dgtf.networks.classifier import Classifier
from dgtf.networks.presets import fetching, logits_layer, normalisation
from dgtf.networks.staging import cut_into_stages, narrow_places
from dgtf.networks.transformers_resnet import preset_file
from dgtf.settings.models import ModelSettings

_MAP_STAGES = 4


def any_preset(settings: ModelSettings, *, image_size: tuple[int, int], class_names: Sequence[str]) -> Classifier:
    """Its stages are layer1 onwards: the last four sizes of map, or else each layer that gives tokens."""
    import keras_hub

    with fetching(settings):
        backbone = keras_hub.models.Backbone.from_preset(settings.weights)
    shapes = [tuple(each.shape[1:]) for each in backbone.inputs]
    if [len(shape) for shape in shapes] != [3] or [len(each.shape) for each in backbone.outputs] not in ([3], [4]):
        raise InputError(f"'{settings.weights}' is not a backbone from one image to its features. Choose another.")
    if None not in (own := shapes[0][:2]) and own != image_size:
        raise InputError(f"'{settings.weights}' takes one size of image: set data.image_size to {list(own)}.")
    for layer in all_layers(backbone):
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.9  # Pretraining's 0.99 would lag behind a short run.

    images = keras.Input((*image_size, 3))
    plain = keras.Model(backbone.inputs[0], backbone.outputs[0])
    sized = keras.models.clone_model(plain, input_tensors=images, clone_function=lambda layer: layer)
    places = narrow_places(sized)
    if len(sized.output.shape) == 4:
        pooled = layers.GlobalAveragePooling2D()(sized.output)
        ends = list({shape[:2]: name for name, shape in places.items() if len(shape) == 3}.values())[-_MAP_STAGES:]
    else:
        has_class_token = getattr(backbone, "use_class_token", False)
        pooled = sized.output[:, 0] if has_class_token else layers.GlobalAveragePooling1D()(sized.output)
        ends = [name for name, shape in places.items() if len(shape) == 2]
    model = keras.Model(images, logits_layer(len(class_names))(pooled))
    first, *rest = cut_into_stages(model, {f"layer{number}": name for number, name in enumerate(ends, start=1)})
    first = keras.Sequential([keras.Input((*image_size, 3)), _its_normalisation(settings), first], name=first.name)
    return Classifier([first, *rest], image_size=image_size, class_names=class_names)


def _its_normalisation(settings: ModelSettings) -> keras.Layer:
    import keras_hub

    with fetching(settings):
        if (converter := keras_hub.layers.ImageConverter.from_preset(settings.weights)) is None:
            # KerasHub does not read this from a preset of Hugging Face Transformers.
            stated = json.loads(preset_file(settings.weights, "preprocessor_config.json").read_text("utf-8"))
            return normalisation(stated["image_mean"], stated["image_std"])
    return layers.Rescaling(converter.scale or 1, converter.offset or 0, dtype=keras.config.floatx())
