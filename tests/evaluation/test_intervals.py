import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from dgtf.evaluation.intervals import accuracy, auroc, difference, mean_of


@pytest.mark.parametrize(("right", "count"), [(0, 7), (7, 7), (1, 1), (13, 40), (981, 1000)])
def test_lone_images_get_the_exact_binomial_interval(right, count):
    found = accuracy(np.arange(count) < right, np.full(count, "", object))
    assert (found.low, found.high) == pytest.approx(tuple(stats.binomtest(right, count).proportion_ci()), abs=1e-9)
    assert (found.value, found.images, found.groups) == (pytest.approx(right / count), count, None)


@pytest.mark.parametrize("right", [9, 12])
def test_copies_within_a_group_add_no_certainty(right):
    correct, groups = np.arange(12) < right, np.arange(12).astype(str)
    few, many = (accuracy(np.repeat(correct, copies), np.repeat(groups, copies)) for copies in (2, 50))
    assert (many.low, many.high) == pytest.approx((few.low, few.high))
    assert many.low < accuracy(correct).low
    assert (many.images, many.groups) == (600, 12)


def test_one_group_tells_nothing_of_the_next():
    correct, groups = np.arange(50) < 40, np.full(50, "only", object)
    assert [(each.low, each.high) for each in (accuracy(correct, groups), difference(correct, groups))] == [
        (0, 1),
        (-1, 1),
    ]


def test_only_the_interval_by_group_covers_when_groups_differ():
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        patients = np.repeat(np.arange(20), random.integers(5, 40, 20))
        correct = random.random(len(patients)) < random.beta(2, 0.5, 20)[patients]
        covered.append([each.low <= 0.8 <= each.high for each in (accuracy(correct, patients), accuracy(correct))])
    by_group, by_image = np.mean(covered, axis=0)
    assert 0.92 <= by_group <= 0.99
    assert by_image < 0.6


def test_balanced_accuracy_is_covered_though_a_class_is_rare():
    random, labels = np.random.default_rng(0), np.repeat([0, 1], [200, 5])
    found = [accuracy(random.random(205) < np.array([0.95, 0.6])[labels], None, [labels]) for _ in range(200)]
    assert np.mean([each.low <= 0.775 <= each.high for each in found]) >= 0.95


def test_sites_count_equally_and_so_do_the_classes_within_each():
    sites, labels = np.array(list("aaaabb")), np.array([0, 0, 0, 1, 0, 0])
    assert accuracy(np.array([1, 1, 0, 0, 1, 1]), None, [sites, labels]).value == pytest.approx((1 / 3 + 1) / 2)


def test_the_mean_of_like_sites_is_as_sure_as_their_images_together():
    correct = np.arange(2000) % 4 > 0
    assert vars(mean_of([accuracy(part) for part in np.split(correct, 4)])) == pytest.approx(
        vars(accuracy(correct)), abs=2e-3
    )


def test_a_paired_difference_has_the_interval_of_bonett_and_price():
    wins, losses = (14 + 1) / 102, (5 + 1) / 102
    reach = stats.norm.ppf(0.975) * np.sqrt((wins + losses - (wins - losses) ** 2) / 102)
    found = difference(np.repeat([1, -1, 0], [14, 5, 81]))
    assert (found.value, found.low, found.high) == pytest.approx((0.09, wins - losses - reach, wins - losses + reach))


def test_a_gain_that_lies_in_one_group_is_not_clear():
    gains = np.repeat([1, 0], [30, 270])
    assert difference(gains, np.arange(300) // 30).low < 0 < difference(gains).low


def test_weights_give_the_weighted_mean_and_kishs_number_of_images():
    correct, weights = np.tile([1, 1, 1, 0], 20), np.repeat([1, 3], 40)
    found, alike = accuracy(correct, weights=weights), accuracy(correct[:64])
    assert (found.value, found.low, found.high) == pytest.approx((0.75, alike.low, alike.high))
    assert accuracy(np.array([1, 0, 1]), strata=[np.array([0, 0, 1])], weights=np.array([3, 1, 9])).value == 0.875


def test_auroc_is_scikit_learns_and_its_interval_holds_the_true_one():
    random, is_positive, alone = np.random.default_rng(0), np.arange(60) < 15, np.full(60, "")
    scores, weights = (random.normal(size=60) + is_positive).round(1), random.random(60)
    found = auroc(scores, is_positive, alone, weights)
    assert found.value == pytest.approx(roc_auc_score(is_positive, scores, sample_weight=weights))
    draws = [auroc(random.normal(size=60) + is_positive, is_positive, alone, np.ones(60)) for _ in range(300)]
    assert 0.93 < np.mean([each.low < stats.norm.cdf(np.sqrt(0.5)) < each.high for each in draws]) < 0.995
    assert 0.7 < auroc(is_positive * 1.0, is_positive, alone, np.ones(60)).low < 0.9
