from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

from dgtf.networks import hardware, patches, winograd


def with_derivatives(convolve, maps, kernel):
    """The output, both gradients of a curved function of it, and both gradients of those."""
    with tf.GradientTape() as outer:
        outer.watch([maps, kernel])
        with tf.GradientTape() as inner:
            inner.watch([maps, kernel])
            output = convolve(maps, kernel)
            loss = tf.reduce_sum(tf.sin(output))
        first = inner.gradient(loss, [maps, kernel])
        size = tf.linalg.global_norm(first)
    return [output, *first, *outer.gradient(size, [maps, kernel])]


@pytest.mark.parametrize("shape", [(8, 8, 3), (5, 11, 4), (1, 1, 2), (28, 14, 2), (3, 4, 256)])
def test_it_is_the_direct_convolution_to_two_derivatives(shape):
    random = np.random.default_rng(0)
    maps = tf.constant(random.normal(size=(3, *shape)), tf.float32)
    kernel = tf.constant(random.normal(size=(3, 3, shape[2], 5)) / np.sqrt(9 * shape[2]), tf.float32)
    expected = with_derivatives(lambda maps, kernel: tf.nn.conv2d(maps, kernel, 1, "SAME"), maps, kernel)
    for found, direct in zip(with_derivatives(winograd.convolve, maps, kernel), expected, strict=True):
        assert np.linalg.norm(found - direct) < 2e-5 * np.linalg.norm(direct)


@pytest.mark.parametrize(
    ("options", "is_used"),
    [({}, True), ({"strides": 2}, False), ({"padding": "valid"}, False), ({"dilation_rate": 2}, False)],
)
def test_the_layer_is_keras_own_and_keeps_winograd_out_of_inference(options, is_used, monkeypatch):
    monkeypatch.setattr(winograd, "_is_the_faster_way", lambda: True)
    options = {"padding": "same", "activation": "relu", "bias_initializer": "random_normal", **options}
    fast, plain = winograd.WinogradConv2D(48, 3, **options), keras.layers.Conv2D(48, 3, **options)
    maps = keras.random.normal((2, 6, 7, 48))
    expected = plain(maps)
    fast.build(maps.shape)
    fast.set_weights(plain.get_weights())
    for training in (False, True):
        function = tf.function(lambda maps, training=training: fast(maps, training=training), autograph=False)
        graph = function.get_concrete_function(tf.TensorSpec([None, 6, 7, 48]))
        np.testing.assert_allclose(graph(maps), expected, atol=2e-5)
        assert ("BatchMatMulV2" in {op.type for op in graph.graph.get_operations()}) == (training and is_used)


def test_emulated_bfloat16_convolves_directly(monkeypatch):
    monkeypatch.setattr(winograd, "_is_the_faster_way", lambda: True)
    monkeypatch.setattr(hardware, "has_bfloat16", lambda: False)
    layer = winograd.WinogradConv2D(256, 3, padding="same", dtype="mixed_bfloat16")
    maps = keras.random.normal((2, 7, 7, 256), seed=0)
    assert tf.reduce_all(layer(maps, training=True) == layer(maps))


@pytest.mark.skipif(not hardware.has_bfloat16(), reason="needs bfloat16 in hardware")
def test_in_bfloat16_the_layer_is_within_a_hundredth_of_float32(monkeypatch):
    monkeypatch.setattr(winograd, "_is_the_faster_way", lambda: True)
    layer = winograd.WinogradConv2D(256, 3, padding="same", use_bias=False, dtype="mixed_bfloat16")
    maps = keras.random.normal((2, 7, 7, 256), seed=0)
    found = tf.cast(layer(maps, training=True), tf.float32)
    expected = tf.nn.conv2d(maps, layer.kernel, 1, "SAME")
    direct = tf.cast(layer(maps), tf.float32)
    assert np.linalg.norm(direct - expected) < np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize(("size", "strides"), [((3, 3), (2, 2)), ((1, 1), (2, 2)), ((2, 3), (3, 1))])
def test_the_gradient_by_patches_is_the_direct_one_to_two_derivatives(size, strides):
    random = np.random.default_rng(0)
    maps = tf.constant(random.normal(size=(3, 8, 9, 4)), tf.float32)
    kernel = tf.constant(random.normal(size=(*size, 4, 5)) / 4, tf.float32)
    expected = with_derivatives(lambda maps, kernel: tf.nn.conv2d(maps, kernel, strides, "VALID"), maps, kernel)
    derived = tf.function(lambda maps: with_derivatives(partial(patches.convolve, strides=strides), maps, kernel))
    graph = derived.get_concrete_function(tf.TensorSpec([None, 8, 9, 4]))
    for found, direct in zip(graph(maps), expected, strict=True):
        assert np.linalg.norm(found - direct) < 2e-5 * np.linalg.norm(direct)


def test_a_wide_layer_with_a_stride_has_the_gradients_of_keras_own(monkeypatch):
    monkeypatch.setattr(winograd, "_is_the_faster_way", lambda: True)
    layer, maps = winograd.WinogradConv2D(8, 3, strides=2), keras.random.normal((2, 9, 9, 128), seed=0)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(maps)
        losses = [tf.reduce_sum(layer(maps, training=each) ** 2) for each in (True, False)]
    assert layer._suits_patches(maps)
    for found, expected in zip(*(tape.gradient(loss, [maps, *layer.weights]) for loss in losses), strict=True):
        assert np.linalg.norm(found - expected) < 2e-5 * np.linalg.norm(expected)


@pytest.mark.skipif(not hardware.has_bfloat16(), reason="needs bfloat16 in hardware")
def test_in_bfloat16_a_layer_with_a_stride_has_the_gradient_of_keras_own(monkeypatch):
    monkeypatch.setattr(winograd, "_is_the_faster_way", lambda: True)
    layer = winograd.WinogradConv2D(8, 3, strides=2, dtype="mixed_bfloat16")
    maps = keras.random.normal((2, 9, 9, 64), seed=0)
    with tf.GradientTape(persistent=True) as tape:
        losses = [tf.reduce_sum(tf.cast(layer(maps, training=each), tf.float32) ** 2) for each in (True, False)]
    found, expected = (tape.gradient(loss, layer.kernel) for loss in losses)
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)
