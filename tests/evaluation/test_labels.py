import numpy as np
import pytest

from dgtf.evaluation.labels import left_out, suspects


def drawn(shares, separation, count=2000):
    """Labels, and the logits of the best possible judge of Gaussian classes."""
    random = np.random.default_rng(0)
    labels = random.choice(len(shares), count, p=shares)
    points = separation * np.eye(len(shares))[labels] + random.normal(size=(count, len(shares)))
    return labels, separation * points + np.log(shares)


@pytest.mark.parametrize("scale", [0.01, 50])
def test_planted_labels_are_found_with_their_true_classes(scale):
    truth, logits = drawn([0.25] * 4, 4.5)
    labels = np.where(np.arange(2000) < 60, (truth + 1) % 4, truth)
    found = suspects(scale * logits, labels)
    assert sum(each.row < 60 for each in found) >= 55
    assert sum(each.row >= 60 for each in found) <= 3
    assert all(each.likelier == truth[each.row] for each in found[:50])


@pytest.mark.parametrize(("shares", "separation"), [([0.25] * 4, 1.5), ([0.95, 0.05], 1.5), ([0.5, 0.5], 0)])
def test_a_judges_ordinary_mistakes_accuse_next_to_no_label(shares, separation):
    labels, logits = drawn(shares, separation)
    assert (logits.argmax(axis=1) != labels).sum() > 50
    assert len(suspects(logits, labels)) <= 2


def test_leaving_out_is_the_same_as_fitting_again_without_each_group():
    random = np.random.default_rng(0)
    features, targets, units = random.normal(size=(30, 5)), random.normal(size=(30, 3)), random.integers(0, 12, 30)
    found, design = left_out(features @ features.T, targets, units), np.c_[features, np.ones(30)]
    for unit in set(units):
        kept = units != unit
        weights = np.linalg.solve(design[kept].T @ design[kept] + np.eye(6), design[kept].T @ targets[kept])
        assert found[~kept] == pytest.approx(design[~kept] @ weights)


def test_a_few_images_are_enough_for_a_judge_who_is_otherwise_right():
    truth = np.arange(42) % 3
    logits = 5 * np.eye(3)[truth] + np.random.default_rng(0).normal(size=(42, 3))
    assert {each.row for each in suspects(logits, np.where(np.arange(42) < 3, (truth + 1) % 3, truth))} == {0, 1, 2}
