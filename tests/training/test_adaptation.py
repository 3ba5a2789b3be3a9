import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import special, stats

import dgtf
from dgtf.data.batches import Examples
from dgtf.data.index import Index, Row
from dgtf.runs import Run
from dgtf.training.adaptation import fitting, judging
from dgtf.training.adaptation.method import SiteTraining, doubt
from tests.helpers import CLASSES, command, random_batch, tiny_classifier, write_domains, write_image


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr(fitting, "_STEPS", 20)


def weights_of(run):
    return np.concatenate([each.ravel() for each in Run(run).load_classifier().get_weights()])


def test_doubt_is_the_entropy_of_the_answers_plus_the_divergence_of_their_mean():
    logits, expected = np.random.default_rng(0).normal(0, 2, (9, 3)).astype("float32"), np.float32([0.6, 0.3, 0.1])
    answers = special.softmax(logits, axis=1)
    wanted = stats.entropy(answers, axis=1).mean() + stats.entropy(answers.mean(axis=0), expected)
    assert float(doubt(tf.constant(logits), expected)) == pytest.approx(wanted, rel=1e-5)


def test_information_is_nil_for_unsure_answers_and_for_one_class():
    assert judging.information(np.eye(4)) == pytest.approx(np.log(4))
    assert judging.information(np.full((5, 4), 0.25)) == pytest.approx(0)
    assert judging.information(np.eye(4)[[1, 1, 1]]) == pytest.approx(0)


def test_early_batch_norms_take_the_sites_moments_and_the_last_stage_keeps_its_own():
    classifier, images = tiny_classifier(), random_batch(count=96)[0]["images"]
    early, late = (
        next(layer for layer in stage.layers if isinstance(layer, keras.layers.BatchNormalization))
        for stage in classifier.stages[:2]
    )
    early.trainable = False  # As in a run that froze its first stages.
    convolution = next(layer for layer in classifier.stages[0].layers if isinstance(layer, keras.layers.Conv2D))
    batches = convolution(images / 127.5 - 1).numpy().reshape(3, -1, 4)
    SiteTraining(classifier, labelled=False).match_statistics(images)
    np.testing.assert_allclose(early.moving_mean, batches.mean(axis=(0, 1)), atol=1e-5)
    np.testing.assert_allclose(early.moving_variance, batches.var(axis=1).mean(axis=0), rtol=2e-3)
    assert (early.momentum, late.moving_mean.numpy().any()) == (0.5, False)


@pytest.mark.parametrize("labelled", [False, True])
def test_the_sites_labels_are_read_only_if_it_is_labelled(labelled):
    (inputs, labels), losses = random_batch(), []
    for site_labels in (labels[6:], (labels[6:] + 1) % 3):
        keras.utils.set_random_seed(0)
        method = SiteTraining(tiny_classifier(batch_norm=False), labelled=labelled, seed=0)
        method.compile(keras.optimizers.SGD(), jit_compile=False, run_eagerly=True)
        losses.append(method.train_on_batch(inputs, np.r_[labels[:6], site_labels], return_dict=True)["loss"])
    assert (losses[0] != losses[1]) == labelled


def test_folds_keep_groups_whole_and_classes_even():
    rows = [Row(f"{n:02}.png", "ab"[n // 12], "site", group=f"patient {n // 2}") for n in range(24)]
    site = SimpleNamespace(index=Index.from_rows(Path(), rows), labels=np.arange(24) // 12)
    folds = judging.deal(site)
    assert (folds[::2] == folds[1::2]).all()
    assert [np.bincount(folds[site.labels == label]).tolist() for label in (0, 1)] == [[4, 4, 4]] * 2


class Memoriser:
    """Right about the images that it was fitted on, and otherwise always of one opinion."""

    def __init__(self, first, afterwards):
        self.first, self.afterwards, self.known = first, afterwards, None

    def fit(self, site):
        self.known = site.index.paths

    def probabilities(self, site):
        if self.known is None:
            return np.eye(2)[np.full(len(site), self.first)]
        return np.eye(2)[np.where(np.isin(site.index.paths, self.known), site.labels, self.afterwards)]


@pytest.mark.parametrize(
    ("first", "metric", "scores", "is_kept"),
    [
        (1, "accuracy", (1 / 3, 2 / 3), False),
        (0, "accuracy", (2 / 3, 1 / 3), True),
        (0, "balanced_accuracy", (0.5, 0.5), False),
    ],
)
def test_cross_validation_never_scores_an_image_that_was_fitted(tmp_path, first, metric, scores, is_kept):
    for number in range(9):
        write_image(tmp_path / f"{number}.png")
    rows = Index.from_rows(tmp_path, [Row(f"{number}.png", "ab"[number // 6], "site") for number in range(9)])
    verdict = judging.with_labels(Memoriser(first, 1 - first), Examples.load(rows, ["a", "b"], (8, 8), "pad"), metric)
    assert (verdict.before, verdict.after) == pytest.approx(scores)
    assert bool(verdict.refusal) == is_kept


@pytest.mark.parametrize(
    ("site_after", "sources_after", "cause"),
    [([0, 1], [0, 1], None), ([0, 0], [0, 1], "less clearly"), ([1, 0], [1, 0], "from 100.0% to 0.0%")],
)
def test_collapse_and_forgetting_are_refused(monkeypatch, site_after, sources_after, cause):
    monkeypatch.setattr(judging, "sample", lambda examples, most: examples)
    site, sources = SimpleNamespace(answers=[0, 1]), SimpleNamespace(answers=[0, 1], labels=np.arange(2))

    def fit(_):
        site.answers, sources.answers = site_after, sources_after

    method = SimpleNamespace(has_statistics=False)
    fitter = SimpleNamespace(method=method, fit=fit, probabilities=lambda examples: np.eye(2)[examples.answers])
    refusal = judging.without_labels(fitter, site, sources).refusal
    assert refusal is None if cause is None else cause in refusal


@pytest.mark.slow
def test_an_adapted_run_is_an_ordinary_one_that_claims_nothing_of_unseen_sites(finished_run, domains, tmp_path, capsys):
    out = tmp_path / "adapted"
    assert command("adapt", finished_run, "--data", domains / "red", "--out", out) == 0
    result = Run(out).result
    assert "adapted to 36 unlabelled images from 'red'" in " ".join(capsys.readouterr().out.split())
    assert (result["adaptation"]["run"], result["adaptation"]["applied"]) == (str(finished_run), True)
    assert (result["target"], result["target_accuracy"]) == (None, None)
    assert {scores["role"] for scores in result["domains"].values()} == {"validation"}
    assert (weights_of(out) != weights_of(finished_run)).any()

    assert dgtf.shift(finished_run, domains / "red").shifted
    assert not dgtf.shift(out, domains / "red").shifted
    scores = dgtf.evaluate(out, domains / "red")
    assert scores["overlap"] == 36
    assert "adapted" in [finding["kind"] for finding in scores["findings"]]
    card = (dgtf.export(out, tmp_path / "served").path / "assets.extra/MODEL_CARD.md").read_text("utf-8")
    assert "No score of it is a domain generalization score" in card
    assert "trained on every domain" not in card
    assert "Use it at that site alone" in dgtf.report(out).read_text("utf-8")
    with pytest.raises(dgtf.InputError, match="adapted already"):
        dgtf.adapt(out, domains / "red", out=tmp_path / "twice")


@pytest.mark.slow
def test_images_of_the_sources_leave_the_model_as_it_was(finished_run, domains, tmp_path, monkeypatch):
    assert "even a large one can be missed" in dgtf.shift(finished_run, domains / "green").summary
    monkeypatch.setattr("dgtf.evaluation.shift._FEWEST_KNOWN", 20)
    adaptation = dgtf.adapt(finished_run, domains / "green", out=tmp_path / "kept")["adaptation"]
    assert not adaptation["applied"]
    assert "no shift was found" in adaptation["summary"]
    np.testing.assert_array_equal(weights_of(tmp_path / "kept"), weights_of(finished_run))


@pytest.mark.slow
def test_a_few_labels_teach_a_site_whose_images_are_negatives(finished_run, domains, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_STEPS", 150)
    monkeypatch.setattr(fitting, "_RATE_SHARE", 3)
    for path in (domains / "grey").glob("*/*"):
        part = "given" if int(path.stem) < 6 else "others"
        write_image(tmp_path / part / path.parent.name / path.name, 255 - np.asarray(Image.open(path)))
    out = tmp_path / "adapted"
    adaptation = dgtf.adapt(finished_run, tmp_path / "given", out=out, labelled=True)["adaptation"]
    assert adaptation["before"] == pytest.approx(dgtf.evaluate(finished_run, tmp_path / "given")["accuracy"])
    assert adaptation["before"] < 0.4 < 0.8 < adaptation["after"]
    scores = dgtf.evaluate(out, tmp_path / "others")
    assert (scores["overlap"], scores["accuracy"] > 0.8) == (0, True)


def test_bad_input_is_refused_before_anything_is_written(finished_run, domains, tmp_path):
    few, strange = tmp_path / "few", tmp_path / "strange"
    for number in range(40):
        write_image(few / f"{number}.png")  # All one picture.
    write_image(strange / "wolf/1.png")
    write_image(strange / CLASSES[0] / "1.png")
    moved = shutil.copytree(finished_run, tmp_path / "moved")
    (moved / "split.json").write_text(json.dumps(Run(moved).split | {"root": str(tmp_path / "gone")}))
    for run, data, options, cause in [
        (finished_run, few, {}, "needs 32 different readable images.* there are 1"),
        (finished_run, strange, {"labelled": True}, "classes that the model lacks: wolf"),
        (finished_run, write_domains(tmp_path / "two", ["a", "b"], 1), {"labelled": True}, "images of one site"),
        (finished_run, domains / "green", {"labelled": True}, "needs 3 different images or groups, but there are 0"),
        (finished_run, domains / "red", {"out": few}, "not empty"),
        (moved, domains / "red", {}, "--sources PATH"),
        (few, domains / "red", {}, "not a run folder"),
    ]:
        with pytest.raises(dgtf.InputError, match=cause):
            dgtf.adapt(run, data, **{"out": tmp_path / "out", **options})
    assert not (tmp_path / "out").exists()
