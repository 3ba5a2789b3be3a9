import numpy as np
import pytest

import dgtf
from dgtf.evaluation.abstention import AIMS, Thresholds


def calibrated(count, seed):
    random = np.random.default_rng(seed)
    confidence = 1 - random.random(count) ** 2 / 2
    return confidence, random.random(count) < confidence


def probabilities(confidence):
    return np.stack([confidence, 1 - confidence], axis=1)


@pytest.mark.parametrize("aim", [0.5, 0.85, 0.9, 0.95])
def test_the_threshold_is_the_lowest_that_meets_the_aim_with_a_mistake_to_spare(aim):
    confidence, correct = calibrated(300, 0)
    confidence = confidence.round(2)  # Images of one confidence go together.
    lowest = min(
        level for level in confidence if correct[confidence >= level].sum() >= aim * (sum(confidence >= level) + 1)
    )
    point = Thresholds.fit(confidence, correct, "validation").at(aim)
    assert point.withholds(probabilities(confidence)).tolist() == (confidence < lowest).tolist()
    assert point.answered == pytest.approx(np.mean(confidence >= lowest))


def test_new_images_get_about_the_accuracy_that_was_wanted():
    confidence, correct = calibrated(20000, 99)
    points = (Thresholds.fit(*calibrated(400, seed), "validation").at(0.95) for seed in range(30))
    assert np.mean([correct[confidence >= point.threshold].mean() for point in points]) == pytest.approx(0.95, abs=0.01)


def test_a_few_lucky_images_set_nothing():
    confidence = np.linspace(0.6, 1, 19)
    assert Thresholds.fit(confidence, np.ones(19), "site").at(0.95).answered == 1
    point = Thresholds.fit(confidence[1:], np.ones(18), "site").at(0.95)
    assert (
        "out of reach, so no image is answered: 18 labelled images of the site support at most 94.7%" in point.summary
    )
    assert point.withholds(probabilities(confidence)).all()


def test_a_weight_counts_as_so_many_images():
    confidence, correct = np.repeat([0.9, 0.6], 100), np.arange(200) < 150
    assert Thresholds.fit(confidence, correct, "site").at(0.7).answered == 1
    assert Thresholds.fit(confidence, correct, "site", np.repeat([1, 3], 100)).at(0.7).answered == pytest.approx(0.25)


def test_an_outlandish_image_is_withheld_however_sure_the_answer():
    point = Thresholds.fit(*calibrated(300, 0), "validation").at(0.8)
    assert point.withholds(probabilities(np.ones(2)), np.array([0.005, 0.0005])).tolist() == [False, True]


def test_surer_answers_without_labels_get_no_more_of_the_site_answered():
    earlier, before = Thresholds.fit(*calibrated(300, 0), "validation"), calibrated(200, 1)[0] - 0.1
    later = earlier.no_readier(before, after := np.sqrt(before))
    for aim in AIMS[::25]:
        old, new = earlier.at(aim), later.at(aim)
        assert new.withholds(probabilities(after)).sum() == (before < (old.threshold or 2)).sum()


@pytest.mark.parametrize("aim", [0.3, 1, 95, float("nan")])
def test_an_aim_is_a_share(aim):
    with pytest.raises(dgtf.InputError, match="from 50% to 99.9%"):
        Thresholds.fit(*calibrated(9, 0), "site").at(aim)
