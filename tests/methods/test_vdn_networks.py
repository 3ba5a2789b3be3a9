import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import dgtf
from dgtf.methods.vdn import light, paper
from dgtf.methods.vdn.layers import image_output
from dgtf.networks.backbones import BACKBONES, convnet
from dgtf.networks.precision import dtype_policy
from dgtf.recipe.loading import load_recipe
from dgtf.settings.models import ConvNetSettings
from dgtf.stepping.batch import Batch
from tests.helpers import TINY_VDN, dataset, flat, random_batch, tensors, tiny_classifier


def make(**settings):
    method = dgtf.VDN(tiny_classifier(), num_domains=3, **{**TINY_VDN, **settings})
    method.compile()
    return method


def test_whitened_patches_are_painted_with_the_styles_mean_and_covariance():
    random = np.random.default_rng(0)
    image = random.normal(size=(1, 20, 20, 3)) @ random.normal(0, 0.1, (3, 3)) + [0.1, -0.2, 0.0]
    style = light.ColourStatistics()(image)
    grid = np.arange(12.0)  # A constant for each place in the patch, which must not show.
    painted = light.Paint()(random.normal(size=(1, 100, 100, 12)) + grid, tf.zeros([1, 3]), style).numpy()
    assert painted.shape == (1, 200, 200, 3)
    found, wanted = painted.reshape(-1, 3) / 127.5 - 1, image.reshape(-1, 3)
    np.testing.assert_allclose(found.mean(0), wanted.mean(0), atol=1e-3)
    np.testing.assert_allclose(np.cov(found.T), np.cov(wanted.T), atol=2e-3)


@pytest.mark.parametrize("stride", [8, 16])
def test_from_coarse_maps_a_flat_region_repeats_every_four_pixels_and_shows_no_wider_grid(stride):
    content = np.zeros((1, 16, 16, 4))
    content[:, 0] = 1
    generator = light.generator((16 * stride, 16 * stride), content.shape[1:], 1, 8)
    style = np.c_[np.zeros((1, 3)), np.eye(3).reshape(1, 9), np.zeros((1, 4))]
    flat_region = generator([content, style]).numpy()[0, 8 * stride :, 8 * stride :][:8, :8]
    assert flat_region.std() > 0
    np.testing.assert_allclose(flat_region[:4, :4], flat_region[4:, 4:], atol=1e-3)


@pytest.mark.parametrize("networks", ["light", "paper"])
def test_however_far_its_critic_goes_reg_stays_bounded(networks):
    method = make(posterior=False, networks=networks)
    method.content_critic.set_weights([1e4 * weight for weight in method.content_critic.get_weights()])
    batch = Batch.unpack(tensors(random_batch()))
    pairs = np.c_[np.random.default_rng(0).normal(size=(99, 4)), np.eye(3)[np.arange(99) % 3]]
    assert 2.9 < np.abs(method.content_critic(pairs)).max() <= 3
    with method.sandbox("losses"):
        assert -2 - np.exp(3) <= float(method.compute_losses(batch).terms["reg"]) <= 4


@pytest.mark.slow
def test_the_generator_learns_to_rebuild_and_says_so_if_it_does_not():
    blocks = np.random.default_rng(0).uniform(0, 255, (12, 3, 3, 1)).repeat(4, 1).repeat(4, 2).repeat(3, 3)
    data = dataset(steps=1).map(lambda inputs, labels: ({**inputs, "images": blocks}, labels)).repeat(110)
    method = make(generator_width=16, warmup_steps=60)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        assert method.fit(data, epochs=2, verbose=0, shuffle=False).history["unexplained"][-1] < 0.5
    method.generator_optimizer.learning_rate = 0
    method.generator.set_weights([0 * weight for weight in method.generator.get_weights()])
    with pytest.warns(RuntimeWarning, match="generator is not learning") as given:
        method.fit(data.take(3), verbose=0, shuffle=False)
    assert len(given) == 1
    method.step.assign(0)
    assert method.diagnose({"unexplained": 1.0}) == []


@pytest.mark.parametrize(("size", "split", "width"), [(16, "block1", 12), (32, "block2", 24), (64, "block3", 48)])
def test_on_small_images_a_narrower_generator_draws_from_finer_maps(size, split, width):
    method = dgtf.VDN(convnet(ConvNetSettings(), image_size=(size, size), class_names=list("01")), num_domains=3)
    first = next(layer for layer in method.generator.layers if isinstance(layer, keras.layers.Conv2D))
    assert (method.split, first.output.shape[1:]) == (split, (16, 16, width))


@pytest.mark.parametrize(("size", "split"), [(96, "layer1"), (112, "layer2"), (224, "layer2")])
def test_a_resnet_splits_as_in_the_paper_unless_its_maps_are_too_small(size, split):
    settings = load_recipe("pacs_vdn", {"model.weights": ""}).model
    classifier = BACKBONES["resnet18"](settings, image_size=(size, size), class_names=list("01"))
    assert dgtf.VDN(classifier, num_domains=3, posterior=False).split == split


def test_at_full_width_the_papers_networks_are_those_of_its_tables():
    classifier = convnet(ConvNetSettings(), image_size=(32, 32), class_names=list("0123456789"))
    settings = load_recipe("pacs_vdn_paper").method
    method = dgtf.VDN(classifier, num_domains=3, networks=settings.networks, generator_width=256, critic_width=64)

    def kernels(model):
        return [tuple(layer.kernel.shape[1:]) for layer in model.layers if isinstance(layer, keras.layers.Conv2D)]

    assert (method.split, classifier.feature_shapes[method.split]) == ("block3", (8, 8, 64))
    assert kernels(method.style_encoder) == [(7, 3, 64), (4, 64, 128), (4, 128, 256), (4, 256, 256)]
    assert kernels(method.image_critic)[-2:] == [(3, 1024, 1024), (1, 1024, 3)]
    assert method.content_critic.count_params() == (67 + 1) * 512 + 513 * 512 + 513
    drawing = kernels(paper.generator((224, 224), (28, 28, 128), 128, 256))
    assert drawing == [(3, 256, 256)] * 4 + [(5, 256, 128), (5, 128, 64), (5, 64, 32), (5, 32, 3)]


def test_a_nearly_saturated_pixel_keeps_its_slope_in_bfloat16():
    x = tf.constant([[[[-5.0, 0.5, 4.0]]]], tf.bfloat16)
    with dtype_policy("mixed_bfloat16"), tf.GradientTape() as tape:
        tape.watch(x)
        pixels = image_output(x, (1, 1))
    slopes = tf.cast(tape.gradient(pixels, x), tf.float32)
    np.testing.assert_allclose(flat([slopes]), 127.5 / np.cosh([-5.0, 0.5, 4.0]) ** 2, rtol=0.01)
