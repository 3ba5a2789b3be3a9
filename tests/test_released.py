"""What earlier releases wrote, offered and answered. These files are never written again: see released/write.py."""

import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

import dgtf
from dgtf.data.opening import open_data
from dgtf.recipe.loading import load_recipe
from dgtf.runs import Run
from dgtf.training.plan import make_plan
from dgtf.training.trainer import Trainer
from tests.helpers import command, flat
from tests.released.interface import METHODS, interface

RELEASED = Path(__file__).parent / "released"
RUN = Run(RELEASED / "format1")
NAMES = [*(name for name in METHODS if name != "vdn"), "vdn_paper", "vdn_compact", "vdn_guided"]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    root = tmp_path_factory.mktemp("released")
    with tarfile.open(RELEASED / "0.1.0.tar.xz") as archive:
        archive.extractall(root, filter="data")
    for path in [*root.rglob("*.toml"), *root.rglob("*.json")]:
        path.write_text(path.read_text("utf-8").replace("<root>", root.as_posix()), "utf-8")
    return root


def test_no_name_argument_flag_key_or_recipe_is_gone_and_nothing_more_is_required():
    then, now = set((RELEASED / "0.1.0.txt").read_text("utf-8").splitlines()), interface(inherited=True)
    assert sorted(line for line in then - now if "is required" not in line) == []
    owners = {line: re.sub(r"\(.*| \S+ is required", "", line) for line in now - then if "is required" in line}
    assert sorted(line for line, owner in owners.items() if owner in then) == []


@pytest.mark.parametrize("name", NAMES)
def test_a_released_run_opens_and_answers_as_it_did(released, name):
    run = Run.finished(released / "finished" / name)
    assert load_recipe(run.recipe_file).method.name == run.result["method"] == name.partition("_")[0]
    assert (run.history[-1]["step"], len(run.rows("target"))) == (4, 12)
    with np.load(run.path / "outputs.npz") as then:
        images, method = then["images"], run.load_method()
        np.testing.assert_allclose(run.load_classifier()(images), then["logits"], atol=1e-5)
        if "augmented" in then:
            np.testing.assert_allclose(method.augmenter(images), then["augmented"], atol=0.02)
        if "swapped" in then:
            np.testing.assert_allclose(method.swap_styles(images, images[::-1]), then["swapped"], atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_released_checkpoint_resumes_to_the_weights_that_the_release_reached(released, name, caplog):
    stopped, finished = Run(released / "stopped" / name), Run(released / "finished" / name)
    with caplog.at_level("INFO", "dgtf"):
        result = dgtf.train(stopped.recipe_file, out=stopped.path, resume=True)
    assert "Resuming from step 2" in caplog.text
    assert result.keys() >= finished.result.keys()
    now, then = (flat(run.load_classifier().weights) for run in (stopped, finished))
    np.testing.assert_allclose(now, then, atol=1e-4)


@pytest.mark.parametrize("place", ["export", "export/classifier.tflite", "finished/erm"])
def test_a_released_export_predicts_as_it_did(released, place):
    run = Run(released / "finished/erm")
    with np.load(run.path / "outputs.npz") as then:
        odds = np.exp(then["logits"][0] / run.result["temperature"])
    (found,) = dgtf.predict(released / place, released / "images/blue/top/0.png")
    assert found.probabilities == pytest.approx(dict(zip(run.result["classes"], odds / odds.sum(), strict=True)), 1e-4)


def test_a_released_run_knows_its_own_images_and_that_it_learned_nothing(released):
    result = dgtf.evaluate(released / "finished/erm", released / "images")
    assert (result["overlap"], result["unseen"]["images"]) == (36, 12)
    assert [finding["kind"] for finding in result["findings"]] == ["overlap", "chance"]


@pytest.mark.slow
def test_a_released_run_is_still_finished_and_can_be_exported_and_reported(released, tmp_path):
    run = Run(released / "finished/erm")
    assert dgtf.train(run.recipe_file, out=run.path, resume=True) == run.result
    assert dgtf.export(run.path, tmp_path).agreement == 1
    assert "Confusion" in dgtf.report(run.path).read_text("utf-8")


@pytest.mark.slow
def test_a_released_sweep_and_search_go_on_without_training_again(released, monkeypatch):
    for module in ("sweep", "tuning"):
        monkeypatch.setattr(f"dgtf.experiments.{module}.launch", lambda *_: pytest.fail("It trained again."))
    recipe, sweep, search = released / "erm.toml", released / "sweep", released / "tuning"
    row, best = (sweep / "table.csv").read_text("utf-8").splitlines()[1], load_recipe(search / "best.toml")
    for path in (sweep / "table.csv", search / "best.toml"):
        path.unlink()
    assert command("sweep", "--recipe", recipe, "--target", "red", "--seeds", "0", "--out", sweep) == 0
    assert command("tune", "--recipe", recipe, "--trials", "1", "--out", search) == 0
    now = (sweep / "table.csv").read_text("utf-8").splitlines()[1]
    assert re.findall(r"[\d.]+", now) == re.findall(r"[\d.]+", row)
    assert load_recipe(search / "best.toml") == best


def test_a_released_runs_models_and_checkpoint_answer_as_they_did(domains):
    recipe = load_recipe(RUN.recipe_file)
    trainer = Trainer(make_plan(recipe, open_data(str(domains))))
    trainer.restore(RUN.checkpoints)
    assert trainer.step == RUN.result["steps"] == RUN.history[-1]["step"] == 2
    with np.load(RUN.path / "outputs.npz") as then:
        images = then["images"]
        np.testing.assert_allclose(RUN.load_classifier()(images), then["logits"], atol=1e-5)
        for method in (RUN.load_method(), trainer.method):
            np.testing.assert_allclose(method(images), then["logits"], atol=1e-5)
            np.testing.assert_allclose(method.augmenter(images), then["augmented"], atol=0.02)
            np.testing.assert_allclose(method.base.swap_styles(images, images[::-1]), then["swapped"], atol=0.02)
