import html
import re
import shutil

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

import dgtf
from dgtf.runs import Run
from dgtf.sites.last_layer import Correction
from tests.helpers import CLASSES, command, write_image
from tests.sites.making import recompressed, write_site


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """A site with unequal classes, where the model is often wrong."""
    random = np.random.default_rng(0)
    site = tmp_path_factory.mktemp("sites") / "noisy"
    write_site(site, lambda pixels: np.roll(pixels, random.choice([0, 0, 5, 8]), axis=0), per_class=30)
    for path in sorted((site / "bär").iterdir())[10:]:
        path.unlink()
    return site


def answers_of(model, site):
    found = list(dgtf.predict(model, site))
    return np.array([each.path.parent.name for each in found]), np.array([each.label for each in found]), found


def changed(run, mix, classes):
    classifier = Run(run).load_classifier()
    width = classifier.get_weights()[-2].shape[0]
    return Correction(mix, np.zeros((width, len(classes))), np.zeros(len(classes))).applied_to(classifier, classes)


def test_the_scores_are_scikit_learns_and_the_recipes_metric_leads(finished_run, noisy, capsys):
    result, (true, guessed, _) = dgtf.evaluate(finished_run, noisy), answers_of(finished_run, noisy)
    exact = binomtest(int((true == guessed).sum()), 70).proportion_ci()
    assert [result["score"][key] for key in ("low", "high")] == pytest.approx([exact.low, exact.high])
    precision, recall, *_ = metrics.precision_recall_fscore_support(true, guessed)
    assert [each["recall"]["value"] for each in result["classes"].values()] == pytest.approx(recall)
    assert [each["precision"]["value"] for each in result["classes"].values()] == pytest.approx(precision)
    confusion = [[row.get(name, 0) for name in sorted(CLASSES)] for row in result["confusion"].values()]
    assert confusion == metrics.confusion_matrix(true, guessed).tolist()
    assert (result["metric"], result["auroc"], 0.4 < result["accuracy"] < 0.9) == ("accuracy", None, True)
    assert command("evaluate", finished_run, "--data", noisy) == 0
    assert capsys.readouterr().out.startswith(f"Accuracy: {result['accuracy']:.1%} ({100 * exact.low:.1f} to")


def test_two_classes_get_an_auroc_and_a_lone_model_leads_with_balanced_accuracy(finished_run, noisy, tmp_path):
    site = shutil.copytree(noisy, tmp_path / "site", ignore=shutil.ignore_patterns("<script>"))
    model = changed(finished_run, np.eye(3)[:, 1:], ["=1+1", "bär"])
    result, (true, guessed, found) = dgtf.evaluate(model, site), answers_of(model, site)
    assert result["score"]["value"] == pytest.approx(metrics.balanced_accuracy_score(true, guessed))
    odds = [each.probabilities["bär"] / each.probabilities["=1+1"] for each in found]
    assert result["auroc"]["value"] == pytest.approx(metrics.roc_auc_score(true, odds))


def test_two_models_are_compared_image_by_image_and_by_their_classes_names(finished_run, noisy):
    order = [2, 0, 1]
    same = changed(finished_run, np.eye(3)[:, order], [sorted(CLASSES)[at] for at in order])
    against = dgtf.evaluate(finished_run, noisy, against=same)["against"]
    assert (against["wins"], against["losses"], against["verdict"]) == (0, 0, "unclear")
    assert against["gain"]["high"] < 0.05  # Far less than either's own interval.
    lacking = changed(finished_run, np.eye(3)[:, 1:], ["=1+1", "bär"])
    (true, ours, _), (_, theirs, _) = answers_of(finished_run, noisy), answers_of(lacking, noisy)
    against = dgtf.evaluate(finished_run, noisy, against=lacking)["against"]
    assert against["gain"]["value"] == pytest.approx(np.mean(true == ours) - np.mean(true == theirs))
    assert against["wins"] == np.sum((true == ours) & (true != theirs)) > 0


def test_what_the_model_has_seen_is_left_out_and_copies_count_once_in_the_interval(
    finished_run, domains, noisy, tmp_path
):
    site, alone = shutil.copytree(noisy, tmp_path / "site"), dgtf.evaluate(finished_run, noisy)
    for path in (domains / "grey/bär").glob("*.png"):
        recompressed(path, site / "bär" / f"own{path.stem}.jpg")
    for path in noisy.glob("*/*"):
        shutil.copy(path, site / path.parent.name / f"again{path.name}")
    result = dgtf.evaluate(finished_run, site)
    assert (result["overlap"], result["images"], result["score"]["groups"]) == (6, 140, 70)
    assert result["accuracy"] == pytest.approx(alone["accuracy"])
    assert result["score"]["low"] == pytest.approx(alone["score"]["low"], abs=0.005)
    assert "says nothing of new images" in dgtf.evaluate(finished_run, domains / "grey")["summary"]


def test_a_sheets_labels_stand_for_its_blank_rows_in_the_scores_and_the_report(finished_run, noisy, tmp_path):
    true, guessed, found = answers_of(finished_run, noisy)
    is_given = (guessed != guessed[0]) | (np.arange(70) % 4 == 0)
    lines = [f"{each.path},{label * bool(given)}" for each, label, given in zip(found, true, is_given, strict=True)]
    (sheet := tmp_path / "labels.csv").write_text("\n".join(["path,label", *lines]), "utf-8")
    wanted = sum(np.mean(guessed == name) * np.mean(true[is_given & (guessed == name)] == name) for name in CLASSES)
    result = dgtf.evaluate(finished_run, sheet)
    assert [result["score"]["value"], result["accuracy"]] == pytest.approx([wanted] * 2)
    assert wanted != pytest.approx(np.mean((true == guessed)[is_given]), abs=0.005)
    page = dgtf.report(finished_run, data=sheet, out=tmp_path / "page.html").read_text("utf-8")
    text = html.unescape(re.sub(r"<[^>]+>", "", page))
    assert f"{result['summary'].removeprefix('Accuracy: ').rstrip('.')} at noisy, which training never saw" in text
    assert "Its most confident mistakes at noisy" in text
    assert "at red" not in text


def test_no_output_replaces_a_users_file(finished_run, noisy, tmp_path):
    (sheet := tmp_path / "labels.csv").write_text(f"path,label\n{noisy / 'bär/0.png'},bär\n", "utf-8")
    photo = write_image(tmp_path / "photo.png")
    kept = {path: path.read_bytes() for path in (sheet, photo, finished_run / "result.json")}
    for path in kept:
        for arguments in (
            ("evaluate", finished_run, "--data", sheet, "--out"),
            ("shift", finished_run, noisy, "--out"),
            ("shift", finished_run, noisy, "--sheet"),
            ("report", finished_run, "--out"),
        ):
            assert command(*arguments, path) == 2
    assert {path: path.read_bytes() for path in kept} == kept
    for _ in range(2):
        assert command("evaluate", finished_run, "--data", sheet, "--out", tmp_path / "scores.csv") == 0
