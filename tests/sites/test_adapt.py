import json
import shutil

import numpy as np
import pytest

import dgtf
from dgtf.data.pixels import decoding
from dgtf.evaluation.stored import run_thresholds
from dgtf.runs import Run
from tests.helpers import CLASSES, command, write_domains, write_image
from tests.sites.making import fill_in, negative, write_site


def weights_of(run):
    return np.concatenate([each.ravel() for each in Run(run).load_classifier().get_weights()])


def without_images(run, to, *lacking):
    shutil.copytree(run, to, ignore=shutil.ignore_patterns("savedmodel", *lacking))
    (to / "split.json").write_text(json.dumps(Run(to).split | {"root": str(to / "gone")}))
    return to


def answered(model, images, aim):
    return sum(each.label is not None for each in dgtf.predict(model, images, abstain=aim))


@pytest.mark.slow
def test_a_round_of_labels_teaches_a_site_and_a_new_class_without_the_runs_images(finished_run, tmp_path, capsys):
    run, out = without_images(finished_run, tmp_path / "run"), tmp_path / "adapted"
    site, checked = (write_site(tmp_path / name, negative, (*CLASSES, "side"), seed=len(name)) for name in ("a", "bb"))
    sheet = dgtf.label(run, site, out=tmp_path / "batch")["sheet"]
    fill_in(sheet, 40)
    adapt = "adapt", run, "--data", sheet, "--labelled", "--out", out
    assert command(*adapt) == 0
    result, said = Run(out).result, capsys.readouterr().out
    adaptation = result["adaptation"]
    assert (result["classes"], result["target"], adaptation["images"]) == ([*sorted(CLASSES), "side"], None, 40)
    assert adaptation["before"] < 0.4 < 0.9 < adaptation["after"]
    for part in ("40 labelled images from 'a'", "Cross-validated, it is now", "New classes: side", "More labels"):
        assert part in said

    scores = dgtf.evaluate(out, checked, against=run)
    assert (scores["overlap"], scores["accuracy"] > 0.9, scores["against"]["verdict"]) == (0, True, "better")
    assert dgtf.evaluate(out, site)["overlap"] == 40
    assert (dgtf.shift(run, checked).shifted, dgtf.shift(out, checked).shifted) == (True, False)
    point = json.loads((out / "savedmodel/1/assets.extra/classifier.json").read_bytes())["operating_point"]
    assert (point["basis"], point["images"]) == ("site", 40)
    assert answered(out / "savedmodel", checked, True) == answered(out, checked, 0.95) > 40
    assert "on images that it was not adapted to" in dgtf.report(out, data=checked).read_text("utf-8")

    assert command(*adapt) == 0  # The same again is no mistake, but other labels would replace a run.
    fill_in(sheet, 41)
    assert command(*adapt) == 2
    with pytest.raises(dgtf.InputError, match="adapted already"):
        dgtf.adapt(out, site, out=tmp_path / "twice")


@pytest.mark.slow
def test_the_sources_score_is_the_adapted_models_own(finished_run, negatives, tmp_path, monkeypatch):
    opened, read = [], decoding.read_picture
    monkeypatch.setattr(decoding, "read_picture", lambda *given: opened.append(given[0]) or read(*given))
    now = dgtf.adapt(finished_run, negatives, labelled=True, out=tmp_path)["adaptation"]["scores"]["sources_now"]
    validation = Run(finished_run).rows("validation")
    assert opened
    assert not set(opened) & {*validation.files, *Run(finished_run).rows("train").files}
    answers = [each.label for each in dgtf.predict(tmp_path, validation.files)]
    assert now["value"] == pytest.approx(np.mean(answers == validation.labels))


@pytest.mark.slow
def test_batch_norm_adapts_without_labels_and_is_no_readier_to_answer(batch_norm_run, tmp_path):
    site, checked = (write_site(tmp_path / name, lambda x: x * 0.3 + 90, seed=len(name)) for name in ("a", "bb"))
    result = dgtf.adapt(batch_norm_run, site, out=(out := tmp_path / "adapted"))
    assert "adapted to 60 unlabelled images from 'a'" in result["adaptation"]["summary"]
    before, after = (
        np.mean([each.probabilities[each.path.parent.name] for each in dgtf.predict(model, checked)])
        for model in (batch_norm_run, out)
    )
    assert after > before + 0.1
    for aim in (0.6, 0.9):
        assert answered(out, site, aim) <= answered(batch_norm_run, site, aim)
    assert "not known to hold" in run_thresholds(Run(out)).at(0.6).summary or not answered(out, site, 0.6)
    card = (dgtf.export(out, tmp_path / "served").path / "assets.extra/MODEL_CARD.md").read_text("utf-8")
    assert "No score of it is a domain generalization score" in card
    with pytest.raises(dgtf.InputError, match="--sources PATH"):
        dgtf.adapt(without_images(batch_norm_run, tmp_path / "moved"), site, out=tmp_path / "other")


@pytest.mark.slow
def test_dark_frames_leave_the_model_as_it_was(batch_norm_run, tmp_path):
    random = np.random.default_rng(0)
    for number in range(40):
        write_image(tmp_path / f"dark/{number}.png", (random.integers(0, 8, (24, 27, 3)) + 2 * number).astype(np.uint8))
    adaptation = dgtf.adapt(batch_norm_run, tmp_path / "dark", out=tmp_path / "kept")["adaptation"]
    assert not adaptation["applied"]
    assert "not blank" in adaptation["summary"]
    assert "dgtf label" in adaptation["summary"]
    np.testing.assert_array_equal(weights_of(tmp_path / "kept"), weights_of(batch_norm_run))


@pytest.mark.slow
def test_an_older_run_reads_its_images_once_and_labels_at_random_are_found_out(
    finished_run, domains, negatives, tmp_path
):
    older, sheet = without_images(finished_run, tmp_path / "older", "sources.npz"), tmp_path / "labels.csv"
    paths = np.random.default_rng(0).permutation(sorted(negatives.glob("*/*")))
    sheet.write_text("path,label\n" + "".join(f"{path},{CLASSES[n % 3]}\n" for n, path in enumerate(paths)), "utf-8")
    with pytest.raises(dgtf.InputError, match="--sources PATH"):
        dgtf.adapt(older, sheet, labelled=True, out=tmp_path / "out")
    dgtf.adapt(older, sheet, labelled=True, out=tmp_path / "out", sources=domains)
    result = dgtf.adapt(older, sheet, labelled=True, out=tmp_path / "again")
    assert {"chance", "target_chance"} & {finding["kind"] for finding in result["findings"]}
    assert "out of reach" in result["adaptation"]["summary"]
    assert not Run(older).sources_file.exists()


def test_bad_input_is_refused_before_anything_is_written(finished_run, domains, negatives, tmp_path):
    few, mistyped, blank = tmp_path / "few", tmp_path / "mistyped.csv", tmp_path / "blank.csv"
    for number in range(40):
        write_image(few / f"wolf/{number}.png")  # All one picture.
    first, second, *_ = negatives.glob("*/*")
    mistyped.write_text(f"path,label\n{first},bär\n{second},<scritp>\n", "utf-8")
    blank.write_text(f"path,label\n{first},\n", "utf-8")
    for run, data, options, cause in [
        (finished_run, few, {}, "needs 32 different readable images.* there are 1"),
        (finished_run, few, {"labelled": True}, r"None of the labels \(wolf\)"),
        (finished_run, mistyped, {"labelled": True}, "Did you mean '<script>'"),
        (finished_run, blank, {"labelled": True}, "has no labels.*the browser downloaded"),
        (finished_run, write_domains(tmp_path / "two", ["a", "b"], 1), {"labelled": True}, "images of one site"),
        (finished_run, domains / "green", {"labelled": True}, "needs 3 different labelled.* there are 0"),
        (finished_run, negatives, {"out": few}, "holds other files"),
        (finished_run, negatives, {"out": finished_run}, "also an input"),
        (few, negatives, {}, "not a run folder"),
    ]:
        with pytest.raises(dgtf.InputError, match=cause):
            dgtf.adapt(run, data, **{"out": tmp_path / "out", **options})
    assert not (tmp_path / "out").exists()
