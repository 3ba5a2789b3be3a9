"""The ways of adapting, on Gaussian features and tiny networks."""

import keras
import numpy as np
import pytest
from keras import layers
from sklearn.linear_model import LogisticRegression

import dgtf
from dgtf.data.batches import Examples
from dgtf.data.index import Index, Row
from dgtf.evaluation.moments import class_moments, style_norms
from dgtf.evaluation.outputs import Observer
from dgtf.evaluation.sources import sampled_places
from dgtf.sites import refitting
from dgtf.sites.batch_norm import Statistics
from dgtf.sites.labelled import cross_validated, deal, with_labels
from dgtf.sites.last_layer import Correction, last_layer
from dgtf.sites.sampling import pick, weights_of
from dgtf.sites.unlabelled import information, without_labels
from tests.helpers import random_batch, tiny_classifier, tiny_model, write_image
from tests.sites.making import CENTRES, examples, gaussian, gaussian_origin

STYLE = 0.5 * (CENTRES[0] - CENTRES[1]) + np.random.default_rng(1).normal(size=30) * 0.4
EVEN = np.arange(2000) % 4


@pytest.fixture(scope="module")
def origin():
    return gaussian_origin()


def recalls(outputs, labels):
    return np.bincount(labels, outputs.logits.argmax(axis=1) == labels) / np.bincount(labels)


def labelled(origin, labels, given, offset, classes=4, seed=0):
    known = np.where(np.isin(np.arange(len(labels)), given), labels, -1)
    options = {"blank_rows": len(labels) - len(given), "classes": classes, "metric": "balanced_accuracy"}
    return with_labels(origin, examples(known), gaussian(labels, offset, seed), **options)


def test_every_image_of_a_guess_is_as_likely_so_the_weighted_score_is_unbiased():
    labels = np.random.default_rng(0).choice(4, 120, p=[0.8, 0.1, 0.07, 0.03])
    outputs, unlabelled = gaussian(labels, STYLE), np.zeros(120, bool)
    guesses, values = outputs.logits.argmax(axis=1), labels == 0
    draws = [pick(guesses, outputs.embedding, unlabelled, 24, seed) for seed in range(400)]
    assert all(len(set(rows)) == 24 and set(guesses[rows]) == set(guesses) for rows in draws)
    weights = [weights_of(guesses[rows], np.delete(guesses, rows), 96) for rows in draws]
    assert np.sum(weights, axis=1) == pytest.approx(np.full(400, 120))
    weighted = np.mean([np.average(values[rows], weights=each) for rows, each in zip(draws, weights, strict=True)])
    assert weighted == pytest.approx(values.mean(), abs=0.01)
    assert values[np.array(draws)].mean() < values.mean() - 0.1  # Rare classes are drawn more often.


def test_two_rounds_share_out_the_guesses_as_one_would():
    guesses, embedding = np.repeat([0, 1, 2], [81, 36, 9]), np.random.default_rng(0).normal(size=(126, 3))
    first = pick(guesses, embedding, np.zeros(126, bool), 7)
    second = pick(guesses, embedding, np.isin(np.arange(126), first), 11)
    assert not set(first) & set(second)
    assert np.bincount(guesses[[*first, *second]]).tolist() == [9, 6, 3]
    assert len(pick(guesses, embedding, np.arange(126) > 4, 40)) == 5


def test_the_sources_sample_evens_out_classes_and_then_domains():
    sizes = {("rare", "a"): 30, ("common", "a"): 2000, ("common", "b"): 100}
    rows = Index.from_rows("", [Row(f"{key}{number}", *key) for key, size in sizes.items() for number in range(size)])
    kept = rows[sampled_places(rows, 2)]
    assert [int(((kept.labels == label) & (kept.domains == domain)).sum()) for label, domain in sizes] == [30, 350, 100]


def test_the_regression_is_scikit_learns():
    random = np.random.default_rng(0)
    features, labels, weights = random.normal(size=(60, 5)) / 3, np.arange(60) % 3, random.random(60)
    features[:, 0] += labels / 3
    kernel, bias = refitting._regression(features, np.zeros((60, 3)), labels, weights)
    theirs = LogisticRegression(C=refitting._FREEDOM / weights.sum(), fit_intercept=False, tol=1e-8)
    theirs.fit(np.c_[features, np.ones(60)], labels, weights)
    np.testing.assert_allclose(np.vstack([kernel, bias]), theirs.coef_.T, atol=0.02)


def test_labels_win_back_what_a_style_cost_and_the_interval_holds_the_truth(origin):
    others, held = gaussian(EVEN, STYLE, seed=50), []
    assert recalls(others, EVEN).mean() < 0.8
    for seed in range(10):
        change, estimate = labelled(origin, EVEN[:200], np.arange(40), STYLE, seed=seed)
        truth = recalls(change.correction(others), EVEN).mean()
        assert truth > 0.88
        held.append(estimate.after.low <= truth <= estimate.after.high)
    assert sum(held) >= 9


def test_a_model_that_makes_no_mistake_is_left_alone(origin):
    outputs = gaussian(EVEN[:40], seed=3)
    correction = refitting.refit(origin.sources, 2.0, outputs, outputs.logits.argmax(axis=1), np.ones(40), 4)
    centred = outputs.logits - outputs.logits.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(correction(outputs).logits, centred / 2, atol=1e-5)


def test_classes_without_labels_are_not_lost_to_those_with_them(origin):
    change, _ = labelled(origin, EVEN[:200], np.flatnonzero(EVEN[:80] < 2), STYLE)
    others = gaussian(EVEN, STYLE, seed=50)
    assert (recalls(change.correction(others), EVEN)[2:] > recalls(others, EVEN)[2:] - 0.05).all()


def test_a_new_class_is_learned(origin):
    labels = np.arange(2000) % 5
    change, estimate = labelled(origin, labels[:60], np.arange(60), 0, classes=5)
    assert recalls(change.correction(gaussian(labels, seed=50)), labels).min() > 0.75
    assert estimate.before.value <= 0.8 < estimate.after.value


def test_labels_of_one_class_change_nothing_and_claim_nothing(origin):
    change, estimate = labelled(origin, EVEN[:200], np.arange(1, 80, 4), STYLE)
    assert ("all of one class" in change.refusal, change.correction, estimate) == (True, None, None)


def test_no_image_is_scored_by_a_fit_that_had_it_or_its_group():
    labels, groups = np.arange(60) // 30, np.array([f"patient {number // 3}" for number in range(60)])
    folds, outputs = deal(labels, groups), gaussian(labels)
    assert [np.bincount(folds[labels == label]).tolist() for label in (0, 1)] == [[3] * 10] * 2
    outputs = type(outputs)(outputs.logits, np.eye(20)[np.arange(60) // 3], outputs.style, outputs.looks)

    def count_own_group(rows):
        return Correction(np.zeros((4, 1)), outputs.embedding[rows].sum(axis=0)[:, None], np.ones(1))

    assert cross_validated(count_own_group, outputs, folds, 1).ravel().tolist() == [1] * 60


@pytest.mark.parametrize("shares", [[0.25] * 4, [0.05, 0.05, 0.45, 0.45]], ids=["even", "two classes"])
def test_a_transformer_moves_by_half_the_style_whatever_the_shares(origin, shares):
    labels = np.random.default_rng(0).choice(4, 1000, p=shares)
    style = STYLE / 2
    bias, wanted = without_labels(origin, None, gaussian(labels, style)).correction.bias, -CENTRES[:4] @ style / 2
    np.testing.assert_allclose(bias - bias.mean(), wanted - wanted.mean(), atol=0.3)
    assert np.ptp(wanted) > 2


def test_where_style_and_class_cannot_be_told_apart_the_model_is_kept(origin):
    site = gaussian(EVEN[:128], STYLE)
    blank, alike = gaussian(EVEN[:128], STYLE), gaussian(EVEN[:128], STYLE)
    blank.looks[20:, 1] = 1
    alike.embedding[:] = STYLE + alike.embedding / 10
    for model, outputs, cause in [
        (origin, gaussian(np.zeros(128, int), STYLE), "for one class"),
        (origin, gaussian(np.r_[np.zeros(80, int), np.arange(48) % 3 + 1], STYLE / 2), "for one class"),
        (origin, blank, "not blank, and there are 20"),
        (origin, alike, "too alike"),
        (origin, gaussian(EVEN[:128]), "no shift was found"),
        (gaussian_origin(is_transformer=False), site, "no way without labels is safe"),
    ]:
        change = without_labels(model, None, outputs)
        assert (cause in change.refusal, change.correction, change.outputs) == (True, None, outputs)


def test_information_is_nil_for_unsure_answers_and_for_one_class():
    assert information(99 * np.eye(4)) == pytest.approx(np.log(4))
    assert information(np.zeros((5, 4))) == pytest.approx(0)
    assert information(99 * np.eye(4)[[1, 1, 1]]) == pytest.approx(0)


def test_batch_norm_undoes_a_gain_exactly_and_takes_no_class_for_a_style(tmp_path):
    classifier, (inputs, labels) = tiny_classifier(), random_batch(count=60)
    images = 2 * (inputs["images"].astype(np.uint8) // 2)
    rows = [Row(write_image(tmp_path / f"{n:02}.png", images[n]).name, str(labels[n]), "source") for n in range(60)]
    moments = class_moments(classifier, Examples.for_classifier(Index.from_rows(tmp_path, rows), classifier))
    convolution = next(layer for layer in classifier.stages[0].layers if isinstance(layer, layers.Conv2D))
    maps = convolution(images[labels == 1] / 127.5 - 1).numpy()
    np.testing.assert_allclose(moments[:, 1], [maps.mean(axis=(0, 1, 2)), (maps**2).mean(axis=(0, 1, 2))], atol=1e-5)

    statistics, site = Statistics(classifier, moments), images[labels < 2]
    shares, expected = np.bincount(labels[labels < 2], minlength=3) / len(site), classifier(site).numpy()
    np.testing.assert_allclose(statistics.match(site, shares), expected, atol=1e-4)
    assert np.abs(statistics.match(site, np.full(3, 1 / 3)) - expected).max() > 0.02
    faded = site // 2 + 64  # Half the contrast, about the grey that the padding has.
    np.testing.assert_allclose(statistics.match(faded, shares), expected, atol=0.02)
    np.testing.assert_allclose(classifier(faded), expected, atol=0.02)
    statistics.restore()
    np.testing.assert_allclose(classifier(site), expected, atol=1e-6)
    assert np.abs(classifier(faded) - expected).max() > 0.1
    assert len(style_norms(classifier)) == 1  # The last stage keeps its own.


def stack(*middle):
    return keras.Sequential([keras.Input((12, 12, 3)), layers.Rescaling(1 / 255), *middle])


@pytest.mark.parametrize(
    "build",
    [
        tiny_model,
        lambda: keras.Sequential([keras.Input((12, 12, 3)), tiny_model()]),
        lambda: stack(layers.Conv2D(20, 1), layers.Flatten(), layers.Dense(3)),
        lambda: stack(layers.Flatten(), layers.Dense(3, use_bias=False), layers.Activation("linear")),
    ],
    ids=["plain", "nested", "wide", "no bias"],
)
def test_a_corrected_classifier_gives_the_corrected_logits_after_saving(build, tmp_path):
    classifier, random = dgtf.Classifier.from_model(build()), np.random.default_rng(0)
    pixels = random.integers(0, 256, (4, 12, 12, 3), np.uint8)
    outputs = Observer(classifier).of_pixels(pixels)
    correction = Correction(*(random.normal(size=shape) for shape in [(3, 4), (outputs.embedding.shape[1], 4), 4]))
    correction.applied_to(classifier, list("abcd")).save(tmp_path / "a.keras")
    found = Observer(keras.saving.load_model(tmp_path / "a.keras")).of_pixels(pixels)
    np.testing.assert_allclose(found.logits, correction(outputs).logits, atol=1e-3)
    np.testing.assert_allclose(found.embedding, outputs.embedding, atol=1e-6)
    np.testing.assert_allclose(classifier(pixels), outputs.logits, atol=1e-5)


def test_another_kind_of_last_layer_is_refused():
    with pytest.raises(dgtf.InputError, match="plain Dense"):
        last_layer(dgtf.Classifier.from_model(stack(layers.Conv2D(3, 1), layers.GlobalMaxPooling2D())))
