import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import dgtf
from dgtf.keras_internals import layer_calls
from dgtf.networks.backbones import BACKBONES
from dgtf.networks.precision import dtype_policy, float32_copy
from dgtf.settings.models import ModelSettings
from tests.helpers import random_batch, tiny_classifier, tiny_model

A1 = "hf://timm/resnet18.a1_in1k"


def residual_model(activation=None):
    images = keras.Input((8, 8, 3))
    stem = layers.Conv2D(4, 3, padding="same", name="stem")(images)
    joined = layers.Add(name="joined")([stem, layers.Conv2D(4, 3, padding="same", name="branch")(stem)])
    return keras.Model(images, layers.Dense(3, activation=activation)(layers.Flatten()(joined)))


def test_a_staged_model_computes_the_same_and_shares_its_weights():
    model, images = residual_model(), random_batch((8, 8))[0]["images"]
    classifier = dgtf.Classifier.from_model(model, ["joined", "stem"])
    assert list(classifier.feature_shapes) == ["stem", "joined"]
    assert {id(weight) for weight in classifier.weights} == {id(weight) for weight in model.weights}
    np.testing.assert_allclose(classifier.after("stem", classifier.up_to("stem", images)), model(images), rtol=1e-5)


def test_a_nested_model_is_a_place_to_cut():
    inner = keras.Sequential([keras.Input((8, 8, 3)), layers.Conv2D(2, 3)], name="inner")
    model = keras.Sequential([keras.Input((8, 8, 3)), layers.Rescaling(0.01), inner, layers.Flatten(), layers.Dense(2)])
    images = random_batch((8, 8))[0]["images"]
    np.testing.assert_allclose(dgtf.Classifier.from_model(model, ["inner"])(images), model(images), rtol=1e-5)


@pytest.mark.parametrize(
    ("activation", "cut", "message"),
    [
        (None, "branch", "'branch': a skip connection"),
        (None, "stme", "Did you mean 'stem'"),
        ("softmax", "stem", "softmax"),
    ],
)
def test_a_model_that_cannot_be_staged_is_refused(activation, cut, message):
    with pytest.raises(dgtf.InputError, match=message):
        dgtf.Classifier.from_model(residual_model(activation), [cut])


def test_a_mixed_precision_classifier_comes_back_as_float32():
    with dtype_policy("mixed_bfloat16"):
        mixed = tiny_classifier()
    plain, images = tiny_model(), random_batch()[0]["images"]
    plain.set_weights([weight.numpy() for stage in mixed.stages for weight in stage.weights])
    np.testing.assert_allclose(float32_copy(mixed)(images), plain(images), atol=1e-5)


def test_pretrained_resnet_has_kerashubs_features():
    import keras_hub

    try:
        classifier = BACKBONES["resnet18"](ModelSettings(weights=A1), image_size=(64, 48), class_names=["a", "b"])
    except dgtf.InputError:
        pytest.skip(f"{A1} cannot be downloaded")
    images = random_batch((64, 48), 2)[0]["images"]
    normalised = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    expected = keras_hub.models.Backbone.from_preset(A1)(normalised)
    np.testing.assert_allclose(classifier.up_to("layer4", images), expected, atol=1e-3)
    method = dgtf.VDN(classifier, num_domains=2, posterior=False, networks="paper")
    assert classifier.feature_shapes[method.split] == (8, 6, 128)


@pytest.mark.slow
def test_densenet_splits_at_stride_8_and_pads_as_torchvision():
    classifier = BACKBONES["densenet121"](ModelSettings(), image_size=(96, 96), class_names=["a", "b"])
    assert sum(np.prod(weight.shape) for weight in classifier.trainable_weights) == 6_955_906  # VDN's Table 14.
    assert classifier.feature_shapes[dgtf.VDN(classifier, num_domains=2, posterior=False, networks="paper").split][
        :2
    ] == (12, 12)
    body = classifier.stages[0].layers[-1]
    images = np.random.default_rng(0).normal(size=(1, 96, 96, 3)).astype(np.float32)
    kernel = body.get_layer("conv1_conv").kernel.value
    maps = tf.nn.relu(tf.nn.conv2d(images, kernel, 2, [[0, 0], [3, 3], [3, 3], [0, 0]]))
    expected = tf.nn.max_pool2d(maps, 3, 2, [[0, 0], [1, 1], [1, 1], [0, 0]])
    stem = keras.Model(body.inputs[0], layer_calls(body)[5].outputs[0])
    np.testing.assert_allclose(stem(images), expected, atol=1e-4)


def test_weights_that_cannot_be_had_name_the_override(tmp_path):
    with pytest.raises(dgtf.InputError, match="--set model.weights="):
        BACKBONES["resnet18"](ModelSettings(weights=str(tmp_path)), image_size=(32, 32), class_names=["a", "b"])
