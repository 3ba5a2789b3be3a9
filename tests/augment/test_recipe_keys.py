import numpy as np
import pytest
import scipy.ndimage
import tensorflow as tf
from PIL import Image, ImageEnhance
from scipy.spatial.transform import Rotation

import dgtf
from dgtf.networks.precision import float32_copy
from dgtf.recipe.schema import DataSettings
from dgtf.training.building.assembly import assemble
from tests.helpers import command, flat, random_batch, tensors, tiny_recipe
from tests.methods.test_every_method import state

IMAGES = np.random.default_rng(0).uniform(90, 160, (40, 12, 12, 3)).astype("float32")
EVERY_KEY = {
    "data.crop_area": 0.7,
    "data.flip_vertical": True,
    "data.quarter_turns": True,
    "data.stain_jitter": 0.1,
    "data.colour_jitter": 0.3,
    "data.grey": 0.3,
    "data.blur": 1.0,
}


def drawn(layer, *draws, images=IMAGES):
    """Its result when its uniform numbers are `draws`, one for each call."""
    queue = iter(draws)
    layer.noise.uniform = lambda shape: tf.broadcast_to(np.float32(next(queue)), shape)
    return layer(images, training=True).numpy()


def test_a_resized_crop_is_bilinear_in_a_window_of_that_area_and_shape():
    found = drawn(dgtf.RandomResizedCrop(0.25), np.reshape([0, 1, 0.5, 0.25], (4, 1, 1)))
    height, width = 12 * np.sqrt(0.25 * 3 / 4), 12 * np.sqrt(0.25 * 4 / 3)
    top, left = 0.5 * (12 - height), 0.25 * (12 - width)
    plane = Image.fromarray(IMAGES[0, ..., 0]).resize((12, 12), Image.BILINEAR, (left, top, left + width, top + height))
    np.testing.assert_allclose(found[0, ..., 0], plane, atol=1e-3)
    np.testing.assert_allclose(drawn(dgtf.RandomResizedCrop(0.25), 1), IMAGES, atol=1e-3)


def test_blur_is_gaussian_and_does_not_darken_the_border():
    def blurred(images):
        return scipy.ndimage.gaussian_filter(images, (0, 1.2, 1.2, 0), mode="constant", truncate=10)

    np.testing.assert_allclose(drawn(dgtf.RandomBlur(2.0), 0.6), blurred(IMAGES) / blurred(IMAGES**0), rtol=1e-3)
    np.testing.assert_allclose(drawn(dgtf.RandomBlur(2.0), 0), IMAGES)


def test_each_image_gets_one_of_the_four_turns():
    turned = dgtf.RandomQuarterTurn(seed=0)(IMAGES, training=True).numpy()
    pairs = zip(IMAGES, turned, strict=True)
    turns = [tuple(turn for turn in range(4) if (np.rot90(image, turn) == each).all()) for image, each in pairs]
    assert set(turns) == {(0,), (1,), (2,), (3,)}
    with pytest.raises(dgtf.InputError, match="square"):
        DataSettings.parse({"quarter_turns": True, "image_size": [16, 20]})


@pytest.mark.parametrize("place", range(3))
def test_colour_jitter_scales_as_pillow_does(place):
    enhance = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)[place]
    expected = enhance(Image.fromarray(IMAGES[0].round().astype("uint8"))).enhance(1.4)
    np.testing.assert_allclose(drawn(dgtf.ColourJitter(0.4), 0.5 + np.eye(4)[place] / 2)[0], expected, atol=2)


def test_hue_turns_about_the_grey_axis():
    turn = Rotation.from_rotvec(2 * np.pi * 0.2 * np.ones(3) / np.sqrt(3)).as_matrix()
    np.testing.assert_allclose(drawn(dgtf.ColourJitter(0.2), [0.5, 0.5, 0.5, 1]), IMAGES @ turn.T, atol=1e-3)


def test_the_four_changes_of_colour_at_once_are_the_four_in_turn():
    draws, expected = np.array([0.2, 0.1, 0.3, 0.6]), IMAGES
    for only in np.eye(4, dtype=bool):
        expected = drawn(dgtf.ColourJitter(0.4), np.where(only, draws, 0.5), images=expected)
    np.testing.assert_allclose(drawn(dgtf.ColourJitter(0.4), draws), expected, atol=1e-3)


def test_stain_jitter_follows_beers_law_in_one_stain():
    haematoxylin, eosin = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])
    layer, queue = dgtf.StainJitter(0.2), iter([[1, 0.5, 0.5], [0.5, 0.25, 0.5]])
    layer.noise.uniform = lambda shape: tf.broadcast_to(np.float32(next(queue)), shape)
    found = layer(256 * np.exp(-(haematoxylin + 0.5 * eosin))[None, None, None] - 1, training=True)
    np.testing.assert_allclose(found[0, 0, 0], 256 * np.exp(-(1.2 * haematoxylin + 0.4 * eosin)) - 1, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "xla"), [("erm", "on"), ("auglearn", "off")])
def test_a_step_with_every_key_follows_from_its_number(domains, method, xla):
    settings = {"method.name": method, "train.xla": xla, **({"method.inner_steps": 1} if method == "auglearn" else {})}
    model = assemble(tiny_recipe(domains, EVERY_KEY | settings), ["a", "b", "c"], 3)
    start, outcomes = [(variable, variable.numpy()) for variable in state(model)], []
    for _ in range(2):
        for variable, value in start:
            variable.assign(value)
        assert model.train_on_batch(*tensors(random_batch((16, 16))), return_dict=True).get("hypergradient", 1) > 0
        outcomes.append(flat(model.weights))
    np.testing.assert_array_equal(*outcomes)
    np.testing.assert_array_equal(flat(float32_copy(model).weights), outcomes[0])


def test_the_preview_varies_the_sources_and_never_shows_the_target(domains, tmp_path):
    def reddest(sheet):
        pixels = np.asarray(sheet, int)
        return (pixels[..., 0] - pixels[..., 1:].max(axis=2)).max()

    plain = dgtf.preview(tiny_recipe(domains))
    assert reddest(plain) < 50 < reddest(dgtf.preview(tiny_recipe(domains, {"data.target": "grey"})))
    out = tmp_path / "preview.png"
    assert command("data", "preview", "--recipe=custom_microscopy", "--data", domains, "--out", out) == 0
    for sheet, is_varied in ((plain, False), (Image.open(out), True)):
        last, before = np.split(np.asarray(sheet)[-198:, 100:], 2)
        assert (last != before).any() == is_varied
