import keras
import numpy as np
import pytest
import tensorflow as tf

import dgtf
from dgtf.methods.auglearn.augmenter import Augmenter
from dgtf.networks.backbones import BACKBONES
from dgtf.networks.batch_norm import FusedBatchNorm
from dgtf.settings.models import ModelSettings
from dgtf.stepping.batch import Batch
from dgtf.stepping.implicit import second_derivative
from tests.helpers import flat, random_batch, tensors, tiny_classifier


def relative_error(found, exact):
    return np.linalg.norm(flat(found) - flat(exact)) / np.linalg.norm(flat(exact))


def test_it_matches_the_closed_form_of_ridge_regression():
    random = np.random.default_rng(0)
    x, y, held_x, held_y = (random.normal(size=shape) for shape in [(30, 4), (30, 1), (20, 4), (20, 1)])
    penalties = tf.Variable(random.uniform(1, 5, (4, 1)))
    hessian = x.T @ x + np.diag(penalties.numpy()[:, 0])
    best = np.linalg.solve(hessian, x.T @ y)
    direct = 0.01
    exact = -best * np.linalg.solve(hessian, held_x.T @ (held_x @ best - held_y)) + direct
    weights, calls = tf.Variable(best), []

    def inner():
        calls.append(1)
        return (tf.reduce_sum((x @ weights - y) ** 2) + tf.reduce_sum(penalties * weights**2)) / 2

    def outer():
        return tf.reduce_sum((held_x @ weights - held_y) ** 2) / 2 + direct * tf.reduce_sum(penalties)

    found = [dgtf.hypergradient(inner, outer, [weights], [penalties], terms, 0.015) for terms in (1, 5, 20, 100)]
    errors = [relative_error(each, [exact]) for each in found]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 1e-8
    np.testing.assert_allclose(found[0][0], -best * 0.015 * (held_x.T @ (held_x @ best - held_y)) + direct)
    assert len(calls) == 4


def test_it_matches_an_explicit_hessian_solve_with_the_real_augmenter(float64):
    classifier, augmenter = tiny_classifier((4, 4), batch_norm=False, activation="tanh"), Augmenter(spread=0)
    (sources, source_labels), (target, target_labels) = (random_batch((4, 4), 6, seed) for seed in (0, 1))
    weights = [weight.value for weight in classifier.trainable_weights]
    hyperweights = [weight.value for weight in augmenter.trainable_weights]
    entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def inner():
        penalty = sum(tf.reduce_sum(weight**2) for weight in weights)
        return entropy(source_labels, classifier(augmenter(sources["images"]))) + 2 * penalty

    def outer():
        return entropy(target_labels, classifier(target["images"]))

    @tf.function
    def gradient(loss, variables):
        with tf.GradientTape() as tape:
            value = loss()
        return tape.gradient(value, variables)

    def slope_along(direction, variables):
        """By central differences in the weights, so that the reference takes no second derivative."""
        start, sides = [weight.numpy() for weight in weights], []
        pieces = np.split(direction, np.cumsum([value.size for value in start])[:-1])
        for distance in (1e-6, -1e-6, 0):
            for weight, value, piece in zip(weights, start, pieces, strict=True):
                weight.assign(value + distance * piece.reshape(value.shape))
            sides.append(flat(gradient(inner, variables)) if distance else None)
        return (sides[0] - sides[1]) / 2e-6

    hessian = np.stack([slope_along(unit, weights) for unit in np.eye(len(flat(weights)))])
    eigenvalues = np.linalg.eigvalsh(hessian)
    assert eigenvalues[0] > 0
    exact = -slope_along(np.linalg.solve(hessian, flat(gradient(outer, weights))), hyperweights)
    step = 2 / (eigenvalues[0] + eigenvalues[-1])
    errors = [
        relative_error(dgtf.hypergradient(inner, outer, weights, hyperweights, n, step), [exact]) for n in (1, 4, 25)
    ]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 1e-4


def product_error(loss, weights, distance=1e-8):
    """How far the Hessian-vector product is from central differences of the gradient."""
    random = np.random.default_rng(0)
    direction = [tf.constant(0.01 * random.normal(size=weight.shape)) for weight in weights]
    product = second_derivative(loss, weights)(direction, weights)
    sides = []
    for move in (distance, -2 * distance):
        for weight, piece in zip(weights, direction, strict=True):
            weight.assign_add(move * piece)
        with tf.GradientTape() as tape:
            value = loss()
        sides.append(flat(tape.gradient(value, [weight.value for weight in weights])))
    return relative_error(product, [(sides[0] - sides[1]) / (2 * distance)])


def loss_of(method, size):
    method.compile("sgd")
    batch = Batch.unpack(tensors(random_batch(size, 6)))

    def loss():
        with method.sandbox("inner"):
            return method.classifier_loss(batch)

    return loss


@pytest.mark.slow
def test_hessian_products_pass_through_resnets_batch_norm_and_pooling(float64):
    classifier = BACKBONES["resnet18"](ModelSettings(), image_size=(32, 32), class_names=["a", "b", "c"])
    assert product_error(loss_of(dgtf.ERM(classifier), (32, 32)), classifier.trainable_weights) < 1e-4


def test_hessian_products_pass_through_mixstyle_with_its_draws_and_statistics_fixed(float64):
    method = dgtf.MixStyle(tiny_classifier(), probability=1.0, alpha=2.0)
    loss, measure, held = loss_of(method, (12, 12)), method.mix.statistics, []
    method.mix.statistics = lambda features: held[0] if held else held.append(measure(features)) or held[0]
    assert product_error(loss, method.classifier.trainable_weights) < 1e-4


@pytest.mark.parametrize(
    ("policy", "training", "tolerance"), [("float32", True, 1e-4), ("mixed_bfloat16", False, 0.02)]
)
def test_fused_batch_norm_has_the_values_and_second_derivative_of_keras_own(policy, training, tolerance):
    random = np.random.default_rng(0)
    x, direction = (tf.Variable(random.normal(size=(4, 5, 6, 3)).astype("float32")) for _ in range(2))
    start, values, products = random.uniform(0.5, 2, (4, 3)), [], []
    for layer in (FusedBatchNorm(dtype=policy), keras.layers.BatchNormalization()):
        layer.build(x.shape)
        layer.set_weights(start)

        def normalised(layer=layer):
            return tf.cast(layer(tf.convert_to_tensor(x), training=training), tf.float32)

        weights = [x, layer.gamma, layer.beta]
        values.append([normalised()])
        curvature = second_derivative(lambda: tf.reduce_sum(tf.sin(normalised())), weights)
        products.append(curvature([direction.value(), tf.ones(3), -tf.ones(3)], weights))
    assert max(relative_error(*values), relative_error(*products)) < tolerance


def test_it_refuses_an_empty_series():
    with pytest.raises(dgtf.InputError, match="at least 1"):
        dgtf.hypergradient(None, None, [], [], 0, 0.1)
