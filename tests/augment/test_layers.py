import keras
import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
import tensorflow as tf

import dgtf
from dgtf.augment.noise import Noise
from dgtf.augment.style_mix import StyleMix

IMAGES = np.random.default_rng(0).uniform(100, 150, (40, 7, 10, 3)).astype("float32")


def rigged(layer, share):
    layer.noise.partners = lambda batch: tf.roll(tf.range(len(batch)), 1, 0)
    layer.noise.uniform = lambda shape=(): tf.fill(shape, share)
    layer.noise.beta = lambda alpha, shape: tf.fill(shape, share)
    return layer


@pytest.mark.parametrize(
    "make", [dgtf.AmplitudeMix, dgtf.NegateChannels, dgtf.RandomConvolution, dgtf.RandomFlip, StyleMix]
)
def test_a_layer_is_off_outside_training_and_keeps_its_config(make):
    layer = make(seed=3)
    np.testing.assert_array_equal(layer(IMAGES), IMAGES)
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    np.testing.assert_array_equal(copy(IMAGES, training=True), layer(IMAGES, training=True))


def test_amplitude_mix_blends_amplitudes_and_keeps_the_phase():
    spectrum = np.fft.fft2(IMAGES, axes=(1, 2))
    amplitude = 0.7 * np.abs(spectrum) + 0.3 * np.roll(np.abs(spectrum), 1, axis=0)
    expected = np.fft.ifft2(amplitude * np.exp(1j * np.angle(spectrum)), axes=(1, 2)).real
    np.testing.assert_allclose(rigged(dgtf.AmplitudeMix(0.5), 0.6)(IMAGES, training=True), expected, atol=0.05)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_random_convolution_blends_each_image_with_its_own_filtered_copy(jit_compile):
    filters = np.random.default_rng(1).normal(size=(len(IMAGES), 3, 3, 3, 3)).astype("float32")
    layer = rigged(dgtf.RandomConvolution(0.5), 0.6)
    layer.noise.normal = lambda shape: tf.reshape(filters, shape)
    blended = tf.function(lambda images: layer(images, training=True), jit_compile=jit_compile)(IMAGES)
    for image, kernel, result in zip(IMAGES, filters / np.sqrt(27), blended, strict=True):
        planes = [scipy.ndimage.correlate(image - 127.5, kernel[..., channel])[..., 1] for channel in range(3)]
        np.testing.assert_allclose(result, 0.7 * image + 0.3 * (127.5 + np.stack(planes, -1)), atol=1e-3)


def test_style_mix_blends_means_and_deviations_in_a_share_of_batches():
    mixed = rigged(StyleMix(), 0.25)(IMAGES, training=True).numpy()
    for statistic in (np.mean, np.std):
        own = statistic(IMAGES, axis=(1, 2))
        np.testing.assert_allclose(statistic(mixed, axis=(1, 2)), 0.75 * own + 0.25 * np.roll(own, 1, 0), rtol=1e-4)
    np.testing.assert_array_equal(rigged(StyleMix(), 0.75)(IMAGES, training=True), IMAGES)


def test_each_image_gets_its_own_crop_and_all_places_occur():
    crops, places = dgtf.RandomCrop(6, 8, seed=0)(IMAGES, training=True).numpy(), set()
    for image, crop in zip(IMAGES, crops, strict=True):
        (place,) = [(y, x) for y in range(2) for x in range(3) if (image[y : y + 6, x : x + 8] == crop).all()]
        places.add(place)
    assert len(places) == 6
    np.testing.assert_array_equal(dgtf.RandomCrop(5, 8)(IMAGES), IMAGES[:, 1:6, 1:9])


def test_flip_and_negation_touch_about_half():
    flipped = dgtf.RandomFlip(seed=0)(IMAGES, training=True).numpy()
    changed = (flipped != IMAGES).any(axis=(1, 2, 3))
    np.testing.assert_array_equal(flipped[changed], IMAGES[changed, :, ::-1])
    negated = (dgtf.NegateChannels(seed=0)(IMAGES, training=True).numpy() == 255 - IMAGES).all(axis=(1, 2))
    assert 0.3 < changed.mean() < 0.7
    assert 0.3 < negated.mean() < 0.7
    assert len(set(map(tuple, negated))) == 8


def test_noise_has_the_right_distributions_and_is_the_same_under_xla():
    def draws(jit_compile):
        noise = Noise(7)
        return tf.function(lambda: (noise.normal([4000]), noise.beta(0.5, [4000])), jit_compile=jit_compile)()

    normal, beta = draws(False)
    assert scipy.stats.kstest(normal, "norm").pvalue > 0.01
    assert scipy.stats.kstest(beta, "beta", args=(0.5, 0.5)).pvalue > 0.01
    np.testing.assert_allclose(draws(True), (normal, beta), atol=1e-4)
