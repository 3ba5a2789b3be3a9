import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax
from scipy.stats import zscore

import dgtf
from dgtf.methods.vdn import losses as vdn_losses
from dgtf.methods.vdn import paper
from dgtf.methods.vdn.layers import BrightnessAndOutlines, image_output
from dgtf.networks.backbones import convnet
from dgtf.networks.precision import dtype_policy
from dgtf.recipe.loading import load_recipe
from dgtf.settings.models import ConvNetSettings
from dgtf.stepping.batch import Batch
from tests.helpers import TINY_VDN, flat, random_batch, tensors, tiny_classifier

NETWORKS = ("Ec", "Et", "Ed", "G", "Dx", "Dc")


def make(rate=0.01, batch_norm=True, **settings):
    classifier = tiny_classifier(batch_norm=batch_norm)
    method = dgtf.VDN(classifier, num_domains=3, **{**TINY_VDN, "networks": "compact", **settings})
    optimizers = {key: keras.optimizers.SGD(rate) for key in ("optimizer", "generator_optimizer", "critic_optimizer")}
    method.compile(**optimizers)
    return method


def parts(method):
    first, *rest = method.classifier.stages
    named = {"Ed": "style_encoder", "G": "generator", "Dx": "image_critic", "Dc": "content_critic"}
    networks = {"Ec": [first], "Et": rest, **{k: [getattr(method, v)] for k, v in named.items() if hasattr(method, v)}}
    return {key: [w.value for layer in layers for w in layer.trainable_weights] for key, layers in networks.items()}


def snapshot(method):
    return {key: flat(weights) for key, weights in parts(method).items()}


def all_terms(method):
    batch = Batch.unpack(tensors(random_batch()))
    with method.sandbox("losses"):
        losses = method.compute_losses(batch)
        return {**losses.terms, **method.compute_critic_losses(batch, losses)}


def test_the_regularizer_recovers_the_kl_divergence_of_two_gaussians():
    mean, deviation = np.array([1.0, -0.5]), np.array([1.2, 0.9])
    exact = np.sum(mean**2 + deviation**2 - 1 - 2 * np.log(deviation)) / 2
    random = np.random.default_rng(0)
    codes = tf.constant(random.normal(mean, deviation, (40_000, 2)), tf.float32)
    prior = tf.constant(random.normal(size=(40_000, 2)), tf.float32)
    weights, optimizer = tf.Variable(tf.zeros([5, 1])), keras.optimizers.Adam(0.03)

    @tf.function
    def ascend():
        with tf.GradientTape() as tape:
            scores = [tf.concat([x, x**2, tf.ones_like(x[:, :1])], 1) @ weights for x in (codes, prior)]
            bound = vdn_losses.kl_lower_bound(*scores)
        optimizer.apply([-tape.gradient(bound, weights)], [weights])
        return bound

    bounds = [float(ascend()) for _ in range(400)]
    assert bounds[0] == 0
    assert bounds[-1] == pytest.approx(exact, abs=0.03)


def test_the_regularizer_keeps_a_finite_gradient_where_the_exponential_would_overflow():
    scores = tf.Variable([-500.0])
    with tf.GradientTape() as tape:
        bound = vdn_losses.kl_lower_bound(tf.zeros([1]), scores)
    assert np.isfinite(bound)
    assert 0 < tape.gradient(bound, scores)[0] < np.inf


def test_closed_forms():
    kl = vdn_losses.gaussian_kl(tf.constant([[1.0, 0.0]]), tf.math.log([[1.0, 4.0]]))
    assert float(kl) == pytest.approx(0.5 + (4 - 1 - np.log(4)) / 2)
    real, fake = tf.constant([2.0, 0.5]), tf.constant([-3.0, 1.0])
    assert float(vdn_losses.critic_loss(real, fake, hinge=False)) == -1 - 1.25
    assert float(vdn_losses.critic_loss(real, fake, hinge=True)) == 0.25 + 1
    _, r1 = vdn_losses.scores_and_r1(lambda x: 3 * tf.reduce_sum(x / 127.5, -1), tf.ones([2, 4, 4, 3]))
    assert float(r1) == pytest.approx(48 * (3 / 16) ** 2)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {},
            {"reg": "Ec Dc", "task": "Ec Et", "task_swapped": "Ec Et Ed G", "rec": "Ec Ed G", "gan": "Ec Ed G Dx"},
        ),
        (
            {"task_trains_generator": False, "content": "negated", "regularizer": "none"},
            {"task": "Ec Et", "task_swapped": "Ec Et", "rec": "Ed G", "gan": "Ed G Dx"},
        ),
        ({"posterior": False}, {"reg": "Ec Dc", "task": "Ec Et"}),
        ({"posterior": False, "regularizer": "reparameterized"}, {"reg": "Ec", "task": "Ec Et"}),
        (
            {"regularizer": "none", "swap_weight": 0, "reconstruction": "perceptual", "content": "detached"},
            {"task": "Ec Et", "rec": "Ed G", "gan": "Ed G Dx"},
        ),
        (
            {"preset": "light", "networks": "light"},
            {
                "reg": "Ec Dc",
                "task": "Ec Et",
                "task_swapped": "Ec Et",
                "rec": "Ed G",
                "restyle": "Ed G",
                "gan": "Ed G Dx",
            },
        ),
    ],
)
def test_each_loss_reaches_exactly_the_networks_that_it_should(settings, expected):
    method = make(**settings)
    for weight in method.trainable_weights:  # The light G starts deaf to the learned style, with kernels of zero.
        weight.assign_add(keras.random.normal(weight.shape, stddev=0.01))
    with method.recording() as tape:
        terms = method.compute_losses(Batch.unpack(tensors(random_batch()))).terms
    reached = {
        name: " ".join(
            key for key, weights in parts(method).items() if flat(tape.gradient(term, weights, None, "zero")).any()
        )
        for name, term in terms.items()
    }
    assert reached == expected


@pytest.mark.parametrize("critic_every", [1, 5])
def test_a_step_is_algorithm_1(critic_every):
    """Four networks descend the weighted sum, and the two critics ascend theirs."""
    method = make(rate=0.1, critic_every=critic_every, reg_weight=0.3, rec_weight=0.7, gan_weight=2.0, r1_weight=4.0)
    method.step.assign(4)
    with tf.GradientTape(persistent=True) as tape:
        terms = all_terms(method)
        l_gan = -terms["image_critic"]
        minimised = terms["task"] + terms["task_swapped"] + 0.3 * terms["reg"] + 0.7 * terms["rec"] + 2 * l_gan
        maximised = 0.3 * terms["reg"] + 2 * (l_gan - 4 * terms["r1"])
    expected = {
        key: 0.1 * flat(tape.gradient(maximised, weights))
        if key[0] == "D"
        else -0.1 * flat(tape.gradient(minimised, weights))
        for key, weights in parts(method).items()
    }
    before = snapshot(method)
    tf.function(method.train_step)(tensors(random_batch()))
    for key in NETWORKS:
        assert np.abs(expected[key]).max() > 1e-4
        np.testing.assert_allclose(snapshot(method)[key] - before[key], expected[key], atol=2e-5, err_msg=key)


def test_the_losses_match_a_direct_computation(monkeypatch):
    method = make(batch_norm=False, regularizer="none")
    partners = np.roll(np.arange(12), 1)
    monkeypatch.setattr(method.noise, "partners", lambda batch: tf.constant(partners))
    inputs, labels = random_batch()
    images, domains, rows = inputs["images"], inputs["domains"], np.arange(12)
    swapped = method.swap_styles(images, images[partners])
    real_score = method.image_critic(images).numpy()[rows, ..., domains].mean()
    fake_score = method.image_critic(swapped).numpy()[rows, ..., domains[partners]].mean()
    expected = {
        "task": -log_softmax(method(images), axis=1)[rows, labels].mean(),
        "task_swapped": -log_softmax(method(swapped), axis=1)[rows, labels].mean(),
        "rec": np.abs(method.swap_styles(images, images) - images).mean() / 127.5,
        "gan": -fake_score,
        "image_critic": fake_score - real_score,
    }
    assert {name: float(term) for name, term in all_terms(method).items()} == pytest.approx(expected, abs=1e-5)


def test_the_optional_losses_match_a_direct_computation(monkeypatch):
    method = make(batch_norm=False, content="negated", reconstruction="perceptual", gan_loss="hinge")
    method.image_critic.layers[-1].bias.assign([3.0, -3.0, 0.0])
    monkeypatch.setattr(method.noise, "partners", lambda batch: tf.range(12))
    monkeypatch.setattr(method.noise, "normal", tf.ones)
    monkeypatch.setattr(method.noise, "below", lambda limit, shape: tf.fill(shape, 2))
    monkeypatch.setattr(method.negate, "chance", lambda *arguments, **options: True)
    for layer in method.content_critic.layers:
        layer.rate = 0
    inputs, _ = random_batch()
    images, domains = inputs["images"], inputs["domains"]
    rebuilt = method.swap_styles(255 - images, images)
    real, fake = (method.image_critic(each).numpy()[np.arange(12), ..., domains] for each in (images, rebuilt))
    codes = np.c_[np.mean(method.encode_content(images), axis=(1, 2)), np.eye(3)[domains]]
    expected = {
        "reg": 1
        - np.exp(-method.content_critic(np.array([[1, 1, 1, 1, 0, 0, 1]]))).mean()
        - np.mean(method.content_critic(codes)),
        "rec": np.abs(method.encode_content(images) - method.encode_content(rebuilt)).mean(),
        "image_critic": np.maximum(1 - real, 0).mean() + np.maximum(1 + fake, 0).mean(),
    }
    terms = all_terms(method)
    assert {name: float(terms[name]) for name in expected} == pytest.approx(expected, abs=1e-5)


def test_against_their_marginal_codes_that_name_their_domain_hold_its_whole_entropy(monkeypatch):
    method, domains = make(prior="marginal", posterior=False), tf.repeat([0, 1, 2], 3)
    content = 50 * tf.one_hot(domains, 4)[:, None, None]

    def best_critic(pairs, **_):
        """Minus the log of the densities' ratio: 3 where the code, scaled to length 2, agrees with the label."""
        agreement = tf.reduce_sum(pairs[:, :3] / 2 * pairs[:, 4:], axis=1)
        return -tf.math.log(3 * agreement + 1e-9)

    monkeypatch.setattr(method.content_critic, "call", best_critic)
    monkeypatch.setattr(method.noise, "below", lambda limit, shape: tf.tile([0, 1, 2], [3]))
    assert float(method._estimate_divergence(content, domains)) == pytest.approx(np.log(3), abs=1e-5)


def test_reparameterisation_adds_noise_of_the_predicted_variance():
    method = make(regularizer="reparameterized", posterior=False)
    method.log_variance.bias.assign(np.full(4, np.log(9.0)))
    _, sample = method._sample_around(tf.ones([50, 6, 6, 4]))
    assert (np.mean(sample), np.std(sample)) == pytest.approx((1, 3), abs=0.15)


def test_reparameterisation_starts_with_noise_far_below_the_codes():
    _, sample = make(regularizer="reparameterized", posterior=False)._sample_around(tf.ones([50, 6, 6, 4]))
    assert np.std(sample) == pytest.approx(np.exp(-4), rel=0.05)


def test_a_guided_generator_starts_with_the_content_images_brightness_in_any_style():
    method, images = make(networks="guided"), random_batch()[0]["images"]
    swapped = method.swap_styles(images, images[::-1]).numpy()
    for image, drawn in zip(images, swapped, strict=True):
        assert np.corrcoef((image @ [0.299, 0.587, 0.114]).ravel(), drawn.mean(axis=2).ravel())[0, 1] > 0.95


def test_outlines_are_the_standardised_length_of_the_brightness_gradient():
    grey = np.random.default_rng(0).uniform(-1, 1, (9, 13))
    steepness = np.hypot(*np.gradient(np.pad(grey, 1, "edge")))[1:-1, 1:-1]
    maps = BrightnessAndOutlines()(np.tile(grey[None, ..., None], 3))[0]
    np.testing.assert_allclose(maps, np.stack([zscore(grey, None), zscore(steepness, None)], axis=2), atol=0.01)


def test_a_step_passes_each_input_once_and_finds_the_critics_gradients_only_in_their_branch():
    method = make(batch_norm=False, regularizer="none")
    graph = tf.function(method.train_step, autograph=False).get_concrete_function(tensors(random_batch())).graph
    (branch,) = (op for op in graph.get_operations() if op.type == "If")
    in_branch = graph._get_function(branch.get_attr("then_branch").name).graph

    def count(graph, kind, network):
        return sum(op.type == kind and f"/{network}" in f"/{op.name}" for op in graph.get_operations())

    convolutions = sum(isinstance(layer, keras.layers.Conv2D) for layer in method.image_critic.layers)
    assert count(graph, "Conv2D", "image_critic") == count(in_branch, "Conv2D", "image_critic") == convolutions
    assert count(graph, "Conv2D", "early") == count(graph, "Conv2D", "late") == 2  # Real images, and swapped ones.
    # Those that nothing uses are in the graph too, until TensorFlow prunes it.
    unused = [op for op in graph.get_operations() if op.type == "Conv2DBackpropFilter" and "image_critic" in op.name]
    assert not any(op.outputs[0].consumers() for op in unused)
    assert count(in_branch, "Conv2DBackpropFilter", "image_critic") == 2 * convolutions


@pytest.mark.slow
def test_the_critics_move_only_on_their_steps():
    method = make(critic_every=3)
    step, moved = tf.function(method.train_step), []
    for _ in range(6):
        before = snapshot(method)
        step(tensors(random_batch()))
        moved.append([key for key, value in snapshot(method).items() if (value != before[key]).any()])
    assert moved == [list(NETWORKS[:4]), list(NETWORKS[:4]), list(NETWORKS)] * 2


def test_only_real_images_shape_batch_norm_statistics_and_the_perceptual_network_never_moves():
    method = make(content="negated", reconstruction="perceptual")
    erm = dgtf.ERM(tiny_classifier())
    erm.classifier.set_weights(method.classifier.get_weights())
    erm.compile("sgd")
    frozen = flat(method.perceptual.weights)
    np.testing.assert_array_equal(frozen, flat(method.classifier.stages[0].weights))
    for each in (method, erm):
        each.train_step(tensors(random_batch()))
    statistics = [flat(each.classifier.non_trainable_weights) for each in (method, erm)]
    np.testing.assert_allclose(*statistics, atol=1e-6)
    np.testing.assert_array_equal(flat(method.perceptual.weights), frozen)


@pytest.mark.parametrize(("step", "share"), [(0, 0), (10, 0), (15, 0.25), (20, 0.5), (99, 0.5)])
def test_the_swapped_images_share_ramps_up(step, share):
    method = make(real_weight=0.5, swap_weight=0.5, swap_ramp=(0.1, 0.2), total_steps=100)
    method.step.assign(step)
    one = tf.constant(1.0)
    assert float(method.weighted({"task_swapped": one})) == pytest.approx(share)
    assert float(method.weighted({"task": one})) == pytest.approx(1 - share)


def test_the_default_networks_are_those_of_the_papers_tables():
    classifier = convnet(ConvNetSettings(), image_size=(32, 32), class_names=list("0123456789"))
    method = dgtf.VDN(classifier, num_domains=3)

    def kernels(model):
        return [tuple(layer.kernel.shape[1:]) for layer in model.layers if isinstance(layer, keras.layers.Conv2D)]

    assert (method.split, classifier.feature_shapes[method.split]) == ("block3", (8, 8, 64))
    assert kernels(method.style_encoder) == [(7, 3, 64), (4, 64, 128), (4, 128, 256), (4, 256, 256)]
    assert kernels(method.generator) == [(3, 192, 192)] * 4 + [(5, 192, 96), (5, 96, 48), (5, 48, 3)]
    assert kernels(method.image_critic)[-2:] == [(3, 1024, 1024), (1, 1024, 3)]
    assert method.content_critic.count_params() == (67 + 1) * 512 + 513 * 512 + 513
    assert kernels(paper.generator((224, 224), (28, 28, 128), 128, 256))[4:] == [
        *[(5, 256, 128), (5, 128, 64), (5, 64, 32), (5, 32, 3)]
    ]


def test_a_nearly_saturated_pixel_keeps_its_slope_in_bfloat16():
    x = tf.constant([[[[-5.0, 0.5, 4.0]]]], tf.bfloat16)
    with dtype_policy("mixed_bfloat16"), tf.GradientTape() as tape:
        tape.watch(x)
        pixels = image_output(x, (1, 1))
    slopes = tf.cast(tape.gradient(pixels, x), tf.float32)
    np.testing.assert_allclose(flat([slopes]), 127.5 / np.cosh([-5.0, 0.5, 4.0]) ** 2, rtol=0.01)


@pytest.mark.parametrize(("recipe", "critic_rate"), [("digits4_vdn", 1e-3), ("pacs_vdn_cpu", 3e-3)])
def test_the_small_networks_default_to_the_rates_that_were_measured(recipe, critic_rate):
    recipe = load_recipe(recipe)
    method = dgtf.VDN(tiny_classifier(), num_domains=3, **{**TINY_VDN, "networks": recipe.method.networks})
    for name, rate in {"generator": 3e-3, "critic": critic_rate}.items():
        default, _ = method.auxiliary_groups()[name]
        assert float(default().learning_rate) == pytest.approx(rate)
        assert recipe.train.auxiliary[name].learning_rate == rate
