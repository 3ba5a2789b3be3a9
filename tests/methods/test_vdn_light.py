import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import dgtf
from dgtf.methods.vdn import light
from dgtf.recipe.loading import load_recipe
from dgtf.stepping.batch import Batch
from tests.helpers import TINY_VDN, dataset, flat, random_batch, tensors, tiny_classifier


def make(**settings):
    method = dgtf.VDN(tiny_classifier(), num_domains=3, preset="light", **{**TINY_VDN, **settings})
    method.compile()
    return method


def test_the_losses_match_a_direct_computation_on_the_redrawn_images(monkeypatch):
    method = make(regularizer="none")
    method.generator.set_weights([weight + 0.02 for weight in method.generator.get_weights()])
    monkeypatch.setattr(method.noise, "partners", lambda batch: tf.roll(tf.range(len(batch)), 1, 0))
    inputs, _ = random_batch()
    chosen, partners = [11, 0, 1, 2, 3, 4], np.roll(np.arange(6), 1)
    images, domains = inputs["images"][chosen], inputs["domains"][chosen]
    rebuilt, swapped = (method.swap_styles(images, styles).numpy() for styles in (images, images[partners]))
    content = method.encode_content(images).numpy()
    mean, deviation = content.mean((1, 2), keepdims=True), np.sqrt(content.var((1, 2), keepdims=True) + 0.01)
    wanted = (content - mean) / deviation * deviation[partners] + mean[partners]
    real, fake = method.image_critic(images).numpy(), method.image_critic(swapped).numpy()
    real, fake = real[range(6), 0, 0, domains], fake[range(6), 0, 0, domains[partners]]
    expected = {
        "rec": np.sqrt(np.mean((rebuilt - images) ** 2)) / 127.5,
        "restyle": np.sqrt(np.mean((method.encode_content(swapped) - wanted) ** 2)) / content.std(),
        "gan": -fake.mean(),
        "image_critic": np.maximum(1 - real, 0).mean() + np.maximum(1 + fake, 0).mean(),
    }
    batch = Batch.unpack(tensors(random_batch()))
    with method.sandbox("losses"):
        losses = method.compute_losses(batch)
        terms = {**losses.terms, **method.compute_critic_losses(batch, losses)}
    assert {name: float(terms[name]) for name in expected} == pytest.approx(expected, abs=1e-4)
    unexplained = np.mean((rebuilt - images) ** 2) / images.var((1, 2)).mean()
    assert float(losses.unexplained) == pytest.approx(unexplained, rel=1e-3)


def test_the_generator_sees_only_the_two_codes_and_draws_from_the_unperturbed_image():
    plain, negated = make(), make(perturb=keras.layers.Rescaling(-1.0, 255.0))
    negated.set_weights(plain.get_weights())
    assert [tuple(each.shape[1:]) for each in plain.generator.inputs] == [(6, 6, 4), (15 + 4,)]
    terms = []
    for method in (plain, negated):
        with method.sandbox("losses"):
            terms.append(method.compute_losses(Batch.unpack(tensors(random_batch()))).terms)
    assert float(terms[0]["rec"]) == pytest.approx(float(terms[1]["rec"]))
    assert float(terms[0]["task"]) != pytest.approx(float(terms[1]["task"]))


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


def test_however_far_its_critic_goes_reg_stays_bounded():
    method = make(posterior=False)
    method.content_critic.set_weights([1e4 * weight for weight in method.content_critic.get_weights()])
    batch = Batch.unpack(tensors(random_batch()))
    pairs = np.c_[np.random.default_rng(0).normal(size=(99, 4)), np.eye(3)[np.arange(99) % 3]]
    assert 2.9 < np.abs(method.content_critic(pairs)).max() <= 3
    with method.sandbox("losses"):
        assert -2 - np.exp(3) <= float(method.compute_losses(batch).terms["reg"]) <= 4


@pytest.mark.parametrize(
    ("total_steps", "step", "share"), [(None, 40, 0), (None, 50, 0.25), (1000, 80, 1), (40, 15, 0.5), (3, 0, 1)]
)
def test_in_the_warm_up_the_generator_only_learns_to_draw(total_steps, step, share):
    method = make(warmup_steps=40, total_steps=total_steps)
    method.step.assign(step)
    settings = method.settings
    expected = {"task": 1, "rec": settings.rec_weight, "restyle": settings.restyle_weight}
    expected |= {"task_swapped": share * settings.swap_weight, "gan": share * settings.gan_weight}
    expected |= {"reg": share * settings.reg_weight, "image_critic": settings.gan_weight}
    assert {name: float(method.weighted({name: tf.ones(())})) for name in expected} == pytest.approx(expected)


@pytest.mark.slow
def test_the_generator_learns_to_rebuild_and_says_so_if_it_does_not():
    blocks = np.random.default_rng(0).uniform(0, 255, (12, 3, 3, 1)).repeat(4, 1).repeat(4, 2).repeat(3, 3)
    data = dataset(steps=1).map(lambda inputs, labels: ({**inputs, "images": blocks}, labels)).repeat(110)
    method = make(generator_width=16)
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


def test_the_preset_is_the_recipes_design_and_yields_to_what_is_given():
    recipe = load_recipe("pacs_vdn")
    method = dgtf.VDN(tiny_classifier(), num_domains=3, preset="light")
    assert method.settings == recipe.method
    for role, (default, _) in method.auxiliary_groups().items():
        wanted = recipe.train.auxiliary[role]
        assert flat([default().learning_rate, default().beta_1]) == pytest.approx(
            [wanted.learning_rate, wanted.momentum]
        )
    assert (make(gan_weight=7.0).settings.gan_weight, make().settings.networks) == (7, "light")
    with pytest.raises(dgtf.InputError, match="Did you mean 'light'"):
        dgtf.VDN(tiny_classifier(), num_domains=3, preset="lite")


def test_pacs_vdn_has_every_mechanism_on():
    recipe = load_recipe("pacs_vdn")
    method = recipe.method
    assert (method.regularizer, method.posterior, recipe.data.amplitude_mix) == ("adversarial", True, 1)
    assert min(method.reg_weight, method.rec_weight, method.gan_weight, method.swap_weight) > 0
