import keras
import numpy as np
import pytest
from keras import layers

import dgtf
from dgtf.evaluation.saliency import grad_cam
from dgtf.networks.tokens import PatchDropout, Tokens

IMAGES = np.random.default_rng(0).uniform(0, 255, (3, 16, 24, 3))
CLASSES = np.array([2, 0, 1])


def scaled(maps):
    maps = np.maximum(maps, 0)
    return maps / np.maximum(maps.max(axis=(1, 2), keepdims=True), 1e-30)


def test_under_average_pooling_it_is_the_class_activation_map():
    images = keras.Input((16, 24, 3))
    x = layers.Conv2D(4, 2, 2, activation="relu", name="early")(layers.Rescaling(1 / 127.5, -1)(images))
    x = layers.Conv2D(6, 2, 2, activation="relu", name="late")(x)
    head = layers.Dense(3)
    model = keras.Model(images, head(layers.GlobalAveragePooling2D()(layers.AveragePooling2D(2, name="coarse")(x))))
    weights = head.get_weights()[0]
    towards = (weights - weights.mean(axis=1, keepdims=True))[:, CLASSES]
    expected = scaled(np.einsum("nhwc,cn->nhw", keras.Model(images, x)(IMAGES), towards))
    found = grad_cam(dgtf.Classifier.from_model(model, ["early", "late", "coarse"]), IMAGES, CLASSES)
    assert found == pytest.approx(expected, abs=1e-5)
    assert found.std() > 0.1
    assert grad_cam(dgtf.Classifier.from_model(model), IMAGES, CLASSES) is None


def test_a_transformer_gets_no_map():
    images = keras.Input((16, 24, 3))
    patches = layers.Conv2D(4, 4, 4)(layers.Rescaling(1 / 127.5, -1)(images))
    tokens = PatchDropout(0.5, name="patches")(Tokens()(patches))
    normal = layers.LayerNormalization()(tokens)
    attended = layers.Identity(name="last")(layers.MultiHeadAttention(2, 2)(normal[:, :1], normal)[:, 0])
    classifier = dgtf.Classifier.from_model(keras.Model(images, layers.Dense(3)(attended)), ["patches", "last"])
    assert grad_cam(classifier, IMAGES, CLASSES) is None
