"""On Gaussian features, where the right answers are known."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize, stats

from dgtf.data.index import Index, Row
from dgtf.evaluation.calibration import fit_reference
from dgtf.evaluation.coverage import accuracy_by_coverage
from dgtf.evaluation.familiarity import Ranks
from dgtf.evaluation.outputs import Outputs
from dgtf.evaluation.reference import NO_CELLS, Cells, Familiar, Reference
from dgtf.evaluation.shift import _against_blends, distance_and_limit, find_shift
from dgtf.evaluation.sources import Sources

STYLES = np.random.default_rng(0).normal(size=(4, 40))
CONTENTS = np.random.default_rng(1).normal(size=(3, 60))
SPREADS = np.array([0.5, 1, 1.3, 1])


def draw(count, domains, labels=(0, 1, 2), seed=0, brighter=0):
    random = np.random.default_rng(seed)
    domains, labels = random.choice(domains, count), random.choice(labels, count)
    looks = random.normal(100, 10, (count, 6)) + np.eye(6)[0] * brighter
    style = STYLES[domains] + SPREADS[domains, None] * random.normal(size=(count, 40))
    embedding = CONTENTS[labels] + random.normal(size=(count, 60))
    columns = embedding @ CONTENTS.T / 20, embedding, style, looks
    outputs = Outputs(*(column.astype(np.float32) for column in columns))
    return Familiar(outputs, domains, labels, [Path("missing.png")] * count)


def shift_of(reference, images):
    return find_shift(reference, images.outputs, images.files, ["a", "b", "c"])


@pytest.fixture(scope="module")
def reference():
    return Reference.fit(draw(600, [0, 1, 2]), {})[0]


def test_new_source_images_have_a_uniform_familiarity(reference):
    outputs = draw(4000, [0, 1, 2], seed=1).outputs
    familiarity = reference.familiarity(outputs)
    assert stats.kstest(familiarity, "uniform").statistic < 0.08
    assert np.median(reference.familiarity(draw(100, [3]).outputs)) < 0.05


def test_ranks_are_shares_and_stay_in_order_past_the_last_known_value():
    ranks = Ranks.fit(np.linspace(0, 10, 1001))
    np.testing.assert_allclose(ranks(np.array([-1, 2.5, 9])), [1, 0.75, 0.1], atol=1e-4)
    assert (np.diff(ranks(np.array([9.0, 11, 100, 1e6]))) < 0).all()


@pytest.mark.parametrize("count", [32, 500])
@pytest.mark.parametrize(("domains", "labels"), [([0, 1, 2], [0, 1, 2]), ([2], [0, 1, 2]), ([2], [1]), ([0, 1], [0])])
def test_no_mix_of_the_sources_and_classes_is_a_shift(reference, count, domains, labels):
    assert sum(shift_of(reference, draw(count, domains, labels, seed)).shifted for seed in range(1, 21)) <= 1


@pytest.mark.parametrize(("domain", "offset"), [(1, 0.0), (3, 0.0), (1, 0.5)])
def test_no_source_is_nearer_than_the_nearest_blend(reference, domain, offset):
    images = draw(64, [domain], seed=1)
    images.outputs.embedding[:] += offset
    found = shift_of(reference, images)
    assert found.distance <= min(found.source_distances.values())


def test_a_domains_mean_weighs_its_classes_by_their_images():
    random = np.random.default_rng(0)
    features, domains, labels = random.normal(size=(50, 4)), random.integers(2, size=50), random.integers(3, size=50)
    means = [features[domains == domain].mean(axis=0) for domain in (0, 1)]
    np.testing.assert_allclose(Cells.fit(features, domains, labels).domain_means(), means)


def test_a_new_domain_is_a_shift_until_it_counts_as_familiar(reference):
    assert all(shift_of(reference, draw(32, [3], seed=seed)).shifted for seed in range(10))
    both = draw(600, [0, 1, 2, 3])
    both.labels[both.domains == 3] = -1
    assert not shift_of(Reference.fit(both, {})[0], draw(200, [3], seed=1)).shifted


def test_content_that_no_source_has_is_a_shift_though_the_codes_miss_it():
    few, verdicts = Reference.fit(draw(70, [0, 1, 2]), {})[0], []
    for seed in range(1, 21):
        site = draw(32, [0, 1, 2], seed=seed)
        site.outputs.embedding[:] += 0.4 * np.random.default_rng(7).normal(size=60)
        verdicts.append([shift_of(each, site).shifted for each in (few, replace(few, embeddings=NO_CELLS))])
        assert not shift_of(few, draw(32, [0, 1, 2], [seed % 3], seed)).shifted
    assert np.sum(verdicts, axis=0).tolist() == [20, 0]


def test_only_real_differences_are_put_in_words(reference):
    assert shift_of(reference, draw(64, [0], seed=1)).differences == []
    brighter, skewed, *_ = shift_of(reference, draw(64, [0], [2], brighter=30)).differences
    assert brighter.startswith("They are brighter than any source's: brightness is 1")
    assert skewed.startswith("The model calls 100.0% of them c, against at most 3")


def test_the_distance_is_that_to_the_convex_hull():
    random = np.random.default_rng(0)
    means, codes = random.normal(size=(6, 4)), random.normal(2, size=(20, 4))
    nearest = optimize.minimize(
        lambda weights: np.linalg.norm(weights @ means - codes.mean(axis=0)),
        np.full(6, 1 / 6),
        bounds=[(0, 1)] * 6,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
    )
    cells = Cells.fit(means, np.arange(6), np.zeros(6, int))
    assert _against_blends(cells, codes, 2, 1)[0] == pytest.approx(nearest.fun, abs=1e-4)


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("scale", [0, 1])
def test_a_few_images_or_dead_features_still_give_numbers(count, scale):
    images = draw(count, [0, 1])
    outputs = Outputs(*(scale * column for column in vars(images.outputs).values()))
    reference, held_out = Reference.fit(Familiar(outputs, images.domains, images.labels, images.files), {})
    found = shift_of(reference, draw(32, [3]))
    assert np.isfinite([*held_out, found.distance, found.limit, found.least_familiar[0]["familiarity"]]).all()


def test_coverage_answers_the_surest_first_and_ties_together():
    correct, scores = np.array([False, True, True, False]), np.array([0.5, 0.9, 0.5, 0.1])
    np.testing.assert_allclose(accuracy_by_coverage(correct, scores), [[1 / 4, 3 / 4, 1], [1, 2 / 3, 1 / 2]])


@pytest.mark.parametrize(("shape", "is_noticed"), [((5, 8), True), ((2, 2, 8), False)])
def test_a_transformers_training_images_let_a_small_validation_set_notice_a_mild_shift(shape, is_noticed):
    random, centres = np.random.default_rng(0), 3 * np.eye(4, 200)

    def drawn(count, offset=0.0):
        labels = np.arange(count) % 4
        embedding = (centres[labels] + offset + random.normal(size=(count, 200))).astype(np.float32)
        return labels, Outputs(embedding[:, :4], embedding, *random.normal(size=(2, count, 6)).astype(np.float32))

    (labels, validation), (trained_labels, trained) = drawn(16), drawn(480)
    rows = Index.from_rows(Path(), (Row(f"{at:02}", str(label), "a") for at, label in enumerate(labels)))
    classifier = SimpleNamespace(class_names=list("0123"), temperature=1.0, feature_shapes={"stage": shape})
    sources = Sources(np.full(480, "image.png"), trained_labels, np.full(480, "a"), trained, np.zeros(0))
    reference = fit_reference(classifier, rows, validation, (), trained=sources).reference
    assert not np.greater(*distance_and_limit(reference, drawn(32)[1]))
    assert np.greater(*distance_and_limit(reference, drawn(32, offset=0.22)[1])) == is_noticed
