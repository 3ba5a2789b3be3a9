import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

import dgtf
from dgtf.methods.vdn import losses as vdn_losses
from dgtf.recipe.loading import load_recipe
from dgtf.stepping.batch import Batch
from tests.helpers import TINY_VDN, flat, random_batch, tensors, tiny_classifier

NETWORKS = ("Ec", "Et", "Ed", "G", "Dx", "Dc")


def make(rate=0.01, batch_norm=True, **settings):
    classifier = tiny_classifier(batch_norm=batch_norm)
    method = dgtf.VDN(classifier, num_domains=3, **{**TINY_VDN, **settings})
    for weight in method.trainable_weights:  # The light G starts deaf to the learned style, with kernels of zero.
        weight.assign_add(keras.random.normal(weight.shape, stddev=0.03))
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


def test_closed_forms():
    kl = vdn_losses.gaussian_kl(tf.constant([[1.0, 0.0]]), tf.math.log([[1.0, 4.0]]))
    assert float(kl) == pytest.approx((0.5 + (4 - 1 - np.log(4)) / 2) / 2)
    real, fake = tf.constant([2.0, 0.5]), tf.constant([-3.0, 1.0])
    assert float(vdn_losses.hinge_loss(real, fake)) == 0.25 + 1
    _, r1 = vdn_losses.scores_and_r1(lambda x: 3 * tf.reduce_sum(x / 127.5, -1), tf.ones([2, 4, 4, 3]))
    assert float(r1) == pytest.approx(48 * (3 / 16) ** 2)


DRAWING = {"rec": "Ec Ed G", "gan": "Ec Ed G Dx", "restyle": "Ec Ed G"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"reg": "Ec Dc", "task": "Ec Et", "task_swapped": "Ec Et", **DRAWING}),
        ({"posterior": False}, {"reg": "Ec Dc", "task": "Ec Et"}),
        ({"posterior": False, "regularizer": "reparameterized"}, {"reg": "Ec", "task": "Ec Et"}),
        ({"regularizer": "none", "swap_weight": 0, "reconstruction": "perceptual"}, {"task": "Ec Et", **DRAWING}),
    ],
)
def test_each_loss_reaches_exactly_the_networks_that_it_should(settings, expected):
    method = make(**settings)
    with method.recording() as tape:
        terms = method.compute_losses(Batch.unpack(tensors(random_batch()))).terms
    reached = {
        name: " ".join(
            key for key, weights in parts(method).items() if flat(tape.gradient(term, weights, None, "zero")).any()
        )
        for name, term in terms.items()
    }
    assert reached == expected


def test_restyle_reaches_the_encoder_only_through_the_generator():
    """The encoder reads the swap and sets its aim, and could otherwise lower the loss by going blind."""
    method = make(regularizer="none", swap_weight=0)
    entrance = next(layer for layer in method.generator.layers if isinstance(layer, keras.layers.Conv2D))
    entrance.kernel.assign(tf.zeros_like(entrance.kernel))
    with method.recording() as tape:
        restyle = method.compute_losses(Batch.unpack(tensors(random_batch()))).terms["restyle"]
    assert flat(tape.gradient(restyle, parts(method)["G"], None, "zero")).any()
    assert not flat(tape.gradient(restyle, parts(method)["Ec"], None, "zero")).any()


@pytest.mark.parametrize("networks", ["light", pytest.param("paper", marks=pytest.mark.slow)])
def test_a_step_is_algorithm_1(networks):
    """Four networks descend the weighted sum, and the two critics ascend theirs."""
    method = make(rate=0.1, networks=networks, reg_weight=0.3, rec_weight=0.7, gan_weight=2.0, swap_weight=0.9)
    method.step.assign(4)
    with tf.GradientTape(persistent=True) as tape:
        terms = all_terms(method)
        minimised = terms["task"] + 0.9 * terms["task_swapped"] + 0.3 * terms["reg"] + 0.7 * terms["rec"]
        minimised += 2 * terms["gan"] + 0.5 * terms.get("restyle", 0)
        maximised = 0.3 * terms["reg"] - 2 * (terms["image_critic"] + terms.get("r1", 0))
    assert ("r1" in terms) == ("restyle" not in terms) == (networks == "paper")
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


def test_the_losses_match_a_direct_computation_with_perturbed_content_and_unperturbed_styles(monkeypatch):
    method = make(batch_norm=False, regularizer="none", perturb=keras.layers.Rescaling(-1.0, 255.0))
    partners = np.roll(np.arange(12), 1)
    monkeypatch.setattr(method, "_partners_from_other_domains", lambda domains: tf.constant(partners))
    inputs, labels = random_batch()
    lenders, domains, rows = inputs["images"], inputs["domains"], np.arange(12)
    images = 255 - lenders
    rebuilt, swapped = (method.swap_styles(images, styles).numpy() for styles in (images, lenders[partners]))
    content = method.encode_content(images).numpy()
    mean, deviation = content.mean((1, 2), keepdims=True), np.sqrt(content.var((1, 2), keepdims=True) + 0.01)
    restyled = (content - mean) / deviation * deviation[partners] + mean[partners]
    real = method.image_critic(lenders).numpy()[rows, 0, 0, domains]
    fake = method.image_critic(swapped).numpy()[rows, 0, 0, domains[partners]]
    expected = {
        "task": -log_softmax(method(images), axis=1)[rows, labels].mean(),
        "task_swapped": -log_softmax(method(swapped), axis=1)[rows, labels].mean(),
        "rec": np.sqrt(np.mean((rebuilt - images) ** 2)) / 127.5,
        "restyle": np.sqrt(np.mean((method.encode_content(swapped) - restyled) ** 2)) / content.std(),
        "gan": -fake.mean(),
        "image_critic": np.maximum(1 - real, 0).mean() + np.maximum(1 + fake, 0).mean(),
    }
    assert {name: float(term) for name, term in all_terms(method).items()} == pytest.approx(expected, abs=1e-4)
    unexplained = np.mean((rebuilt - images) ** 2) / images.var((1, 2)).mean()
    assert float(vdn_losses.unexplained_share(images, rebuilt)) == pytest.approx(unexplained, rel=1e-3)


@pytest.mark.parametrize(("side", "count"), [(64, 24), (112, 6), (224, 3)])
def test_the_larger_the_images_the_fewer_are_compared(side, count):
    method = dgtf.VDN(tiny_classifier((side, side)), num_domains=3, posterior=False)
    chosen = method._rows_to_compare(tf.zeros([24, 1])).numpy()
    assert len(set(chosen)) == len(chosen) == count


def test_only_the_compared_images_are_rebuilt_and_restyled(monkeypatch):
    method = make(batch_norm=False, regularizer="none")
    partners, some = np.roll(np.arange(12), 1), [7, 0, 4]
    images = random_batch()[0]["images"]
    monkeypatch.setattr(method, "_partners_from_other_domains", lambda domains: tf.constant(partners))
    monkeypatch.setattr(method, "_rows_to_compare", lambda images: tf.constant(some))
    own, other = images[some], images[partners[some]]
    found, content, lender = map(method.encode_content, (method.swap_styles(own, other), own, other))
    terms = all_terms(method)
    assert float(terms["rec"]) == pytest.approx(np.sqrt(np.mean((method.swap_styles(own, own) - own) ** 2)) / 127.5)
    assert float(terms["restyle"]) == pytest.approx(float(vdn_losses.restyling_error(found, content, lender)), 1e-4)


def test_the_papers_pixel_loss_is_l1():
    method = make(batch_norm=False, networks="paper", regularizer="none", reconstruction="pixels", swap_weight=0)
    images = random_batch()[0]["images"]
    errors = (images - method.swap_styles(images, images).numpy()) / 127.5
    assert float(all_terms(method)["rec"]) == pytest.approx(np.abs(errors).mean(), abs=1e-5)


def test_the_light_perceptual_loss_also_counts_the_pixels():
    method = make(batch_norm=False, regularizer="none", reconstruction="perceptual")
    images = random_batch()[0]["images"]
    rebuilt = method.swap_styles(images, images).numpy()
    in_features = np.abs(method.perceptual(images) - method.perceptual(rebuilt)).mean()
    in_pixels = np.sqrt(np.mean((images - rebuilt) ** 2)) / 127.5
    assert float(all_terms(method)["rec"]) == pytest.approx(in_features + 0.3 * in_pixels, abs=1e-5)


def test_the_papers_prior_and_perceptual_loss_match_a_direct_computation(monkeypatch):
    method = make(batch_norm=False, networks="paper", reconstruction="perceptual")
    method.perceptual.set_weights(method.classifier.stages[0].get_weights())
    monkeypatch.setattr(method.noise, "normal", tf.ones)
    for layer in method.content_critic.layers:
        layer.rate = 0
    inputs, _ = random_batch()
    images, domains = inputs["images"], inputs["domains"]
    codes = np.c_[np.mean(method.encode_content(images), axis=(1, 2)), np.eye(3)[domains]]
    prior_scores = method.content_critic(np.c_[np.ones((3, 4)), np.eye(3)])
    expected = {
        "reg": 1 - np.exp(-prior_scores).mean() - np.mean(method.content_critic(codes)),
        "rec": np.abs(method.encode_content(images) - method.encode_content(method.swap_styles(images, images))).mean(),
    }
    terms = all_terms(method)
    assert {name: float(terms[name]) for name in expected} == pytest.approx(expected, abs=1e-5)


def test_each_style_comes_from_a_random_image_of_another_domain():
    method, domains = make(), np.array([0, 0, 0, 1, 2, 2])
    drawn = np.stack([method._partners_from_other_domains(tf.constant(domains)) for _ in range(60)])
    for position, domain in enumerate(domains):
        assert set(drawn[:, position]) == set(np.flatnonzero(domains != domain))


def test_against_their_marginal_codes_that_name_their_domain_hold_its_whole_entropy(monkeypatch):
    method, domains = make(posterior=False), tf.repeat([0, 1, 2], 3)
    content = 50 * tf.one_hot(domains, 4)[:, None, None]

    def best_critic(pairs, **_):
        """Minus the log of the densities' ratio: 3 where the code, scaled to length 2, agrees with the label."""
        agreement = tf.reduce_sum(pairs[:, :3] / 2 * pairs[:, 4:], axis=1)
        return -tf.math.log(3 * agreement + 1e-9)

    monkeypatch.setattr(method.content_critic, "call", best_critic)
    assert float(method._estimate_divergence(content, domains)) == pytest.approx(np.log(3), abs=1e-5)


def test_the_regularizers_gradient_is_its_slope_although_the_prior_is_made_of_the_codes(float64):
    method, domains = make(posterior=False), tf.repeat([0, 1, 2], 4)
    content, direction = tf.constant(np.random.default_rng(0).normal(1, size=(2, 12, 1, 1, 4)))
    with tf.GradientTape() as tape:
        tape.watch(content)
        divergence = method._estimate_divergence(content, domains)
    after, before = (method._estimate_divergence(content + step * direction, domains) for step in (1e-6, -1e-6))
    slope = float(tf.reduce_sum(tape.gradient(divergence, content) * direction))
    assert slope == pytest.approx(float(after - before) / 2e-6, rel=1e-4)


def test_reparameterisation_adds_noise_of_the_predicted_variance():
    method = make(regularizer="reparameterized", posterior=False)
    method.log_variance.set_weights([np.zeros((1, 1, 4, 4)), np.full(4, np.log(9.0))])
    _, sample = method._sample_around(tf.ones([50, 6, 6, 4]))
    assert (np.mean(sample), np.std(sample)) == pytest.approx((1, 3), abs=0.15)


def test_reparameterisation_starts_with_noise_far_below_the_codes():
    _, sample = make(regularizer="reparameterized", posterior=False)._sample_around(tf.ones([50, 6, 6, 4]))
    assert np.std(sample) == pytest.approx(np.exp(-4), rel=0.05)


def test_a_step_passes_each_input_once_and_finds_the_critics_gradients_only_in_their_branch():
    method = make(batch_norm=False, regularizer="none", networks="paper")
    graph = tf.function(method.train_step, autograph=False).get_concrete_function(tensors(random_batch())).graph
    (branch,) = (op for op in graph.get_operations() if op.type == "If")
    in_branch = graph._get_function(branch.get_attr("then_branch").name).graph

    def count(graph, kind, network):
        return sum(op.type == kind and f"/{network}" in f"/{op.name}" for op in graph.get_operations())

    convolutions = sum(isinstance(layer, keras.layers.Conv2D) for layer in method.image_critic.layers)
    assert count(graph, "Conv2D", "image_critic") == convolutions
    assert count(in_branch, "Conv2D", "image_critic") == 2 * convolutions  # Real images, and R1's second derivative.
    assert (count(graph, "Conv2D", "early"), count(graph, "Conv2D", "late")) == (2, 1)  # Swaps join the batch at Et.
    # Those that nothing uses are in the graph too, until TensorFlow prunes it.
    unused = [op for op in graph.get_operations() if op.type == "Conv2DBackpropFilter" and "image_critic" in op.name]
    assert not any(op.outputs[0].consumers() for op in unused)
    assert count(in_branch, "Conv2DBackpropFilter", "image_critic") >= 2 * convolutions


@pytest.mark.slow
def test_the_papers_critics_move_on_every_fifth_step():
    method = make(networks="paper")
    step, moved = tf.function(method.train_step), []
    for _ in range(6):
        before = snapshot(method)
        step(tensors(random_batch()))
        moved.append([key for key, value in snapshot(method).items() if (value != before[key]).any()])
    assert moved == [*[list(NETWORKS[:4])] * 4, list(NETWORKS), list(NETWORKS[:4])]


@pytest.mark.parametrize(("is_trained", "expected"), [(False, "pixels"), (True, "perceptual")])
def test_only_a_trained_encoder_judges_the_rebuilt_images_and_a_saved_model_keeps_the_choice(
    is_trained, expected, tmp_path
):
    classifier = tiny_classifier()
    classifier(random_batch()[0]["images"], training=is_trained)
    method = dgtf.VDN(classifier, num_domains=3, **TINY_VDN)
    method.save(tmp_path / "method.keras")
    loaded = keras.saving.load_model(tmp_path / "method.keras")
    assert (method.settings.reconstruction, loaded.settings.reconstruction) == (expected, expected)
    np.testing.assert_array_equal(flat(loaded.weights), flat(method.weights))


def test_swaps_meet_the_encoders_moving_statistics_and_then_share_a_batch_with_the_real_images(monkeypatch):
    method = make(regularizer="none")
    monkeypatch.setattr(method, "_partners_from_other_domains", lambda domains: tf.roll(tf.range(12), 1, 0))
    inputs, labels = random_batch()
    twin = tiny_classifier()
    twin.set_weights(method.classifier.get_weights())
    (encoder, *_), images = twin.stages, inputs["images"]
    with keras.StatelessScope():
        content = encoder(images, training=True)
    swapped = method.generator([content, tf.roll(method.style_encoder(images), 1, 0)])
    logits = twin.after("early", tf.concat([content, encoder(swapped, training=False)], 0), training=True)
    encoder(images, training=True)
    losses = -log_softmax(logits, axis=1)[np.arange(24), np.tile(labels, 2)]

    logs = method.train_step(tensors((inputs, labels)))
    assert flat([logs["task"], logs["task_swapped"]]) == pytest.approx([losses[:12].mean(), losses[12:].mean()], 1e-4)
    statistics = [flat(each.non_trainable_weights) for each in (method.classifier, twin)]
    np.testing.assert_allclose(*statistics, atol=1e-5)


def test_the_perceptual_network_never_moves():
    method = make(reconstruction="perceptual")
    frozen = flat(method.perceptual.weights)
    method.train_step(tensors(random_batch()))
    np.testing.assert_array_equal(flat(method.perceptual.weights), frozen)


@pytest.mark.parametrize(
    ("total_steps", "step", "share"), [(None, 40, 0), (None, 50, 0.25), (1000, 80, 1), (40, 15, 0.5), (3, 0, 1)]
)
def test_in_the_warm_up_the_generator_only_learns_to_draw(total_steps, step, share):
    method = make(warmup_steps=40, total_steps=total_steps)
    method.step.assign(step)
    expected = {"task": 1, "rec": 1, "restyle": 0.5, "image_critic": 0.05}
    expected |= {"task_swapped": share, "gan": share * 0.05, "reg": share * 0.1}
    assert {name: float(method.weighted({name: tf.ones(())})) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("name", ["quickstart", "custom_vdn", "digits4_vdn", "pacs_vdn", "office_home_vdn"])
def test_every_recipe_trains_what_the_class_is_with_no_settings(name):
    recipe, method = load_recipe(name), dgtf.VDN(tiny_classifier(), num_domains=3)
    assert dgtf.VDN.Settings() == recipe.method
    assert method.settings == recipe.method.model_copy(update={"split": "early", "reconstruction": "pixels"})
    assert (recipe.method.regularizer, recipe.method.posterior, recipe.data.amplitude_mix) == ("adversarial", True, 1)
    for role, (default, _) in method.auxiliary_groups().items():
        wanted = recipe.train.auxiliary[role]
        assert flat([default().learning_rate, default().beta_1]) == pytest.approx(
            [wanted.learning_rate, wanted.momentum]
        )
