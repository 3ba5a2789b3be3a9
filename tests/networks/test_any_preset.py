import json

import keras
import numpy as np
import pytest

import dgtf
from dgtf.networks.backbones import BACKBONES
from dgtf.networks.precision import dtype_policy, float32_copy
from dgtf.settings.models import KerasHubSettings

IMAGES = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype("float32")
SCALE, OFFSET = [0.01, 0.02, 0.03], [-1.0, -2.0, -3.0]


def tiny(kind):
    from keras_hub import layers, models

    if kind == "vit":
        backbone = models.ViTBackbone(
            (32, 32, 3), 8, num_layers=2, num_heads=2, hidden_dim=8, mlp_dim=8, use_patch_bias=False
        )
        return backbone, layers.ViTImageConverter
    if kind == "deit":  # Its encoder has several outputs.
        return models.DeiTBackbone((32, 32, 3), 8, 1, 2, 8, 8), layers.DeiTImageConverter
    if kind == "resnet":  # Its skip connections are not hidden inside layers.
        return models.ResNetBackbone(
            [64], [7], [64, 4, 8], [1, 2, 1], [1, 2, 2], "basic_block"
        ), layers.ResNetImageConverter
    stacks = {
        "expansion": 8,
        "num_filters": 8,
        "kernel_size": 3,
        "num_strides": 2,
        "se_ratio": 0.25,
        "activation": "relu",
        "padding": 1,
    }
    backbone = models.MobileNetBackbone(
        **{f"stackwise_{key}": [[value], [value]] for key, value in stacks.items()},
        stackwise_num_blocks=[1, 1],
        output_num_filters=8,
        depthwise_filters=8,
        depthwise_stride=2,
        depthwise_residual=False,
        last_layer_filter=16,
        input_num_filters=8,
    )
    return backbone, layers.MobileNetImageConverter


def preset(kind, folder):
    backbone, converter = tiny(kind)
    for weight in backbone.trainable_weights:
        weight.assign_add(keras.random.normal(weight.shape, stddev=0.3))
    backbone.save_to_preset(str(folder))
    converter(scale=SCALE, offset=OFFSET).save_to_preset(str(folder))
    return backbone


def build(folder, size=(32, 32)):
    return BACKBONES["keras_hub"](KerasHubSettings(weights=str(folder)), image_size=size, class_names=["a", "b"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "shapes"),
    [
        ("vit", [(17, 8), (17, 8)]),
        ("deit", [(18, 8), (18, 8)]),
        ("resnet", [(16, 16, 64), (8, 8, 64), (4, 4, 4), (2, 2, 8)]),
        ("mobilenet", [(16, 16, 8), (8, 8, 8), (4, 4, 8), (2, 2, 16)]),
    ],
)
def test_it_is_the_presets_network_with_its_normalisation_and_survives_saving(tmp_path, kind, shapes):
    backbone, classifier = preset(kind, tmp_path), build(tmp_path)
    assert list(classifier.feature_shapes.items()) == [(f"layer{n}", shape) for n, shape in enumerate(shapes, 1)]
    features = backbone(IMAGES * SCALE + OFFSET).numpy()
    kernel, bias = classifier.stages[-1].get_weights()
    expected = (features[:, 0] if kind == "vit" else features.reshape(2, -1, len(kernel)).mean(axis=1)) @ kernel + bias
    np.testing.assert_allclose(classifier(IMAGES), expected, rtol=1e-3, atol=1e-4)

    classifier.stages[0].trainable = False
    classifier.save(tmp_path / "classifier.keras")
    loaded = keras.saving.load_model(tmp_path / "classifier.keras")
    np.testing.assert_array_equal(loaded(IMAGES), classifier(IMAGES))
    assert len(loaded.trainable_weights) == len(classifier.trainable_weights) < len(backbone.trainable_weights) + 2
    np.testing.assert_array_equal(loaded.frozen_copy_up_to("layer2")(IMAGES), classifier.up_to("layer2", IMAGES))


@pytest.mark.slow
def test_half_precision_is_undone_for_export(tmp_path):
    preset("mobilenet", tmp_path)
    with dtype_policy("mixed_float16"):
        classifier = build(tmp_path)
    assert (classifier.stage_policy.name, float32_copy(classifier).stage_policy.name) == ("mixed_float16", "float32")


def test_a_wrong_size_and_a_missing_preset_are_named(tmp_path):
    preset("vit", tmp_path)
    with pytest.raises(dgtf.InputError, match=r"set data.image_size to \[32, 32\]"):
        build(tmp_path, (48, 48))
    (tmp_path / "config.json").write_text(json.dumps({}))
    with pytest.raises(dgtf.InputError, match="Cannot get the weights"):
        build(tmp_path)
    with pytest.raises(dgtf.InputError, match="That is no folder"):
        build(tmp_path / "absent")
    with pytest.raises(dgtf.InputError, match="Give it a preset"):
        KerasHubSettings.parse({})
