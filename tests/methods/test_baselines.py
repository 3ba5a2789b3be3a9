import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax, softmax

import dgtf
from dgtf.augment.noise import Noise
from dgtf.augment.occlusion import drop_blocks
from dgtf.methods.coral import mean_distance
from dgtf.stepping.batch import Batch
from tests.helpers import flat, random_batch, tensors, tiny_classifier


def losses_of(method, batch=None):
    method.compile("sgd")
    with method.sandbox("losses"):
        return method.compute_losses(Batch.unpack(tensors(batch or random_batch())))


def spy_on(classifier):
    seen, through = [], classifier.through
    classifier.through = lambda hooks, images, **options: (
        seen.append(images.numpy()) or through(hooks, images, **options)
    )
    return seen


def test_cutout_greys_one_box():
    method = dgtf.Cutout(tiny_classifier())
    seen = spy_on(method.classifier)
    losses_of(method)
    hidden = (seen[0] == 127.5).all(axis=3)
    np.testing.assert_array_equal(hidden, hidden.any(2)[:, :, None] & hidden.any(1)[:, None])
    assert 9 <= hidden.sum((1, 2)).min() < hidden.sum((1, 2)).max() == 36


def test_cutmix_shares_the_label_by_area():
    method, labels = dgtf.CutMix(tiny_classifier(), probability=1.0, alpha=50.0), np.arange(12) % 3
    images = np.ones((12, 12, 12, 3), "float32") * labels[:, None, None, None].astype("float32")
    seen = spy_on(method.classifier)
    losses = losses_of(method, ({"images": images, "domains": labels}, labels))
    shares = np.eye(3)[seen[0][..., 0].astype(int)].mean((1, 2))
    assert shares.max(1).min() < 0.9
    assert float(losses.total) == pytest.approx(-(shares * log_softmax(losses.logits, 1)).sum(1).mean(), rel=1e-5)


def test_dropblock_drops_whole_squares_and_keeps_the_mean():
    dropped = drop_blocks(Noise(0), tf.ones([32, 10, 12, 8]), 0.1, 3).numpy()
    assert dropped.mean() == pytest.approx(1, abs=1e-4)
    assert (dropped == 0).mean() == pytest.approx(0.1, abs=0.02)
    areas = (dropped == 0).sum((1, 2))
    assert areas[areas > 0].min() == 9


def test_coral_matches_numpy_and_skips_an_absent_domain():
    features, domains = np.random.default_rng(0).normal(size=(12, 5)), np.array([0, 1, 3] * 4)
    expected = [
        np.mean((a.mean(0) - b.mean(0)) ** 2) + np.mean((np.cov(a.T) - np.cov(b.T)) ** 2)
        for a, b in itertools.combinations([features[domains == domain] for domain in (0, 1, 3)], 2)
    ]
    found = mean_distance(tf.constant(features), tf.constant(np.eye(4)[domains].T))
    assert float(found) == pytest.approx(np.mean(expected))


def test_irm_matches_the_slope_of_cross_entropy_in_the_logits_scale():
    losses, labels = (
        losses_of(dgtf.IRM(tiny_classifier(), num_domains=3, weight=4.0, weight_from=0.0)),
        random_batch()[1],
    )
    logits = losses.logits.numpy()
    slopes = ((softmax(logits, 1) - np.eye(3)[labels]) * logits).sum(1)
    penalty = np.mean([slopes[domain::6].mean() * slopes[domain + 3 :: 6].mean() for domain in range(3)])
    assert float(losses.terms["penalty"]) == pytest.approx(penalty, rel=1e-4)
    assert float(losses.terms["task"]) == pytest.approx(-log_softmax(logits, 1)[np.arange(12), labels].mean() / 4)


@pytest.mark.parametrize(("settings", "rise"), [({}, 500), ({"weight_from": 0.1}, 3)])
def test_irms_weight_rises_to_100_and_adam_then_steps_as_a_new_one(settings, rise):
    method, batch = dgtf.IRM(tiny_classifier(), num_domains=3, total_steps=30, **settings), tensors(random_batch())
    method.step.assign(rise - 1)
    early = losses_of(method).terms["task"]
    method.step.assign(rise)
    assert float(early / losses_of(method).terms["task"]) == pytest.approx(100)
    method.compile(keras.optimizers.Adam(0.01, epsilon=1e-12))
    method.step.assign(rise - 2)
    moves = []
    for _ in range(3):
        before = flat(method.classifier.trainable_weights)
        method.train_step(batch)
        moves.append(np.abs(flat(method.classifier.trainable_weights) - before))
    # Only on its first step does Adam move every weight by exactly its rate.
    assert [np.allclose(move[move > 0], 0.01, rtol=1e-3) for move in moves] == [True, False, True]


def test_mldg_adds_the_held_out_gradient_from_one_step_ahead():
    method = dgtf.MLDG(tiny_classifier(batch_norm=False), num_domains=3, inner_rate=0.5)
    method.noise.below = lambda limit: 1
    weights, (inputs, labels) = [w.value for w in method.classifier.trainable_weights], random_batch()
    with tf.GradientTape() as tape:
        total = losses_of(method).total
    found = flat(tape.gradient(total, weights))

    def gradient(rows):
        with tf.GradientTape() as tape:
            loss = method.loss(labels[rows], method(inputs["images"][rows]))
        return tape.gradient(loss, weights)

    first = gradient(inputs["domains"] != 1)
    for weight, slope in zip(weights, first, strict=True):
        weight.assign_sub(0.5 * slope)
    np.testing.assert_allclose(found, flat(first) + flat(gradient(inputs["domains"] == 1)), atol=1e-4)
