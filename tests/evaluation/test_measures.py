import keras
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score

import dgtf
from dgtf.evaluation.attacks import fgsm_success
from dgtf.evaluation.scores import calibration_error, fit_temperature, score


def test_scores_match_scikit_learn_and_leave_out_unknown_classes():
    random = np.random.default_rng(0)
    labels, probabilities = random.choice([0, 0, 0, 2], 200), random.dirichlet([3, 1e-3, 1], 200)
    found = score(np.r_[labels, -1], np.r_[probabilities, [[1, 0, 0]]], ["a", "b", "c"])
    assert found["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(labels, probabilities.argmax(1)))
    assert (found["images"], list(found["recall"])) == (200, ["a", "c"])


def test_calibration_error_by_hand():
    error = calibration_error(np.array([1.0, 0.96, 0.5, 0.5]), np.array([True, False, True, True]))
    assert error == pytest.approx(0.5 * 0.48 + 0.5 * 0.5)


def test_the_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(20_000, 4))
    labels = random.multinomial(1, softmax(logits, axis=1)).argmax(axis=1)
    assert fit_temperature(labels, 3 * logits) == pytest.approx(3, rel=0.03)


def test_fgsm_flips_a_linear_model_exactly_when_the_step_passes_the_margin():
    model = keras.Sequential([keras.Input((1, 1, 3)), keras.layers.Flatten(), keras.layers.Dense(2)])
    model.set_weights([np.array([[0, 0.1], [0, 0.1], [0, 0.1]]), np.array([0, -30])])  # Class 1 above grey 100.
    images = np.array([103, 110, 94, 90]).reshape(4, 1, 1, 1) * np.ones(3, np.uint8)
    flipped = fgsm_success(dgtf.Classifier.from_model(model), images, np.array([1, 1, 0, 1]), [2, 4, 8, 16])
    np.testing.assert_allclose(flipped, [0, 1 / 3, 2 / 3, 1])


def test_a_few_right_answers_give_laplaces_confidence_and_not_certainty():
    labels = np.arange(9) % 3
    odds = np.exp(4 / fit_temperature(labels, 4 * np.eye(3)[labels]))
    assert odds / (odds + 2) == pytest.approx(10 / 11, abs=1e-3)
