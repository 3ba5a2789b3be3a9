"""Prepared inference, against Keras's own layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from dgtf.evaluation import inference
from dgtf.networks import winograd
from dgtf.networks.batch_norm import FusedBatchNorm
from dgtf.networks.folding import Folds
from dgtf.recipe.schema import OptimizerSettings
from dgtf.training.building.optimizers import make_optimizer

IMAGES = np.random.default_rng(0).integers(0, 4, (7, 10, 12, 3), np.uint8)


@pytest.fixture
def model(monkeypatch):
    """Direct and Winograd convolutions, with and without a batch norm, and one whose raw output is read too."""
    monkeypatch.setattr(winograd, "_is_the_faster_way", lambda: True)
    x = images = keras.Input(IMAGES.shape[1:])
    for strides in (2, 1):
        raw = winograd.WinogradConv2D(48, 3, strides, "same", use_bias=False)(x)
        x = layers.ReLU()(FusedBatchNorm()(raw))
    x = FusedBatchNorm()(winograd.WinogradConv2D(48, 3, padding="same", activation="relu")(x + raw))
    model = keras.Model(images, layers.Flatten()(x))
    for weight in model.weights:
        if weight.ndim == 1:
            weight.assign(np.random.uniform(0.5, 1.5, weight.shape))
    return model


def test_it_gives_what_the_model_gives_with_the_weights_of_the_moment(model, monkeypatch):
    monkeypatch.setattr(inference, "_VALUES_AT_ONCE", 1)
    run, optimizer = (
        inference.on_arrays(model, model, IMAGES.shape[1:], np.uint8),
        make_optimizer(OptimizerSettings(), keras.Variable(0.0), 1),
    )
    changes = [
        lambda: None,
        lambda: model.layers[2].moving_mean.assign_add(tf.ones(48)),
        lambda: optimizer.apply([tf.ones_like(each) for each in model.trainable_weights], model.trainable_weights),
    ]
    for change in changes:
        change()
        expected = model(IMAGES.astype(np.float32))
        np.testing.assert_allclose(run(IMAGES), expected, atol=2e-5 * np.abs(expected).max())
    np.testing.assert_allclose(run(IMAGES[:1]), expected[:1], atol=2e-5 * np.abs(expected).max())


def test_only_a_batch_norm_that_follows_no_plain_convolution_is_left(model):
    with Folds().tracing():
        graph = tf.function(model.call, autograph=False).get_concrete_function(tf.TensorSpec(IMAGES.shape)).graph
    kinds = [op.type for op in graph.get_operations()]
    assert (kinds.count("Rsqrt"), "BatchMatMulV2" in kinds) == (1, True)
