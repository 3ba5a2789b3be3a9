"""What earlier releases wrote and answered. These files are never written again: see released/write.py."""

import re
import tarfile
from pathlib import Path

import keras
import numpy as np
import pytest

import dgtf
from dgtf.migration.recipes import upgraded
from dgtf.recipe.loading import load_recipe
from dgtf.runs import Run
from tests.helpers import command, flat

RELEASED = Path(__file__).parent / "released"
RUN = Run(RELEASED / "format1")
RESUMABLE = {
    "0.1.0": ("erm", "mixstyle", "cutout", "cutmix", "dropblock", "mldg", "irm", "coral"),
    "0.2.0": ("erm", "dann", "ddaig", "dsu", "fact", "groupdro", "mixup", "rsc", "irm", "mldg"),
}
RETIRED = {
    "0.1.0": ("auglearn", "vdn_paper", "vdn_compact", "vdn_guided"),
    "0.2.0": ("auglearn", "auglearn_f", "auglearn_over_vdn", "vdn_light", "vdn_paper", "vdn_compact", "vdn_guided"),
}


def each_run(*tables):
    runs = [(release, name) for table in tables for release, names in table.items() for name in names]
    return pytest.mark.parametrize(("released", "name"), runs, indirect=["released"])


@pytest.fixture(params=RESUMABLE)
def released(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("released")
    with tarfile.open(RELEASED / f"{request.param}.tar.xz") as archive:
        archive.extractall(root, filter="data")
    for path in [*root.rglob("*.toml"), *root.rglob("*.json")]:
        path.write_text(path.read_text("utf-8").replace("<root>", root.as_posix()), "utf-8")
    return root


def answers(released, name):
    """What a run's networks gave when it was written."""
    own = released / f"{name}.npz"
    return np.load(own if own.exists() else released / "finished" / name / "outputs.npz")


def check_pictures(method, then):
    images = then["images"]
    if "augmented" in then:
        with method.sandbox("answers"):
            np.testing.assert_allclose(method.augmenter(images), then["augmented"], atol=0.02)
    if "swapped" in then:
        swapped = getattr(method, "base", method).swap_styles(images, images[::-1])
        np.testing.assert_allclose(swapped, then["swapped"], atol=0.02)


@each_run(RESUMABLE, RETIRED)
def test_a_released_run_opens_and_answers_as_it_did(released, name):
    run = Run.finished(released / "finished" / name)
    assert load_recipe(run.recipe_file).method.name == run.result["method"] == name.partition("_")[0]
    assert (run.history[-1]["step"], len(run.rows("target"))) == (4, 12)
    with answers(released, name) as then:
        np.testing.assert_allclose(run.load_classifier()(then["images"]), then["logits"], atol=1e-5)
        check_pictures(run.load_method(), then)


@each_run({"0.2.0-models": ["auto", "coarse"]})
def test_a_vdn_saved_from_python_keeps_its_split_and_its_generator(released, name):
    method = keras.saving.load_model(released / f"{name}.keras")
    assert method.split == {"auto": "fine"}.get(name, name)
    with answers(released, name) as then:
        check_pictures(method, then)


@pytest.mark.slow
@each_run(RESUMABLE)
def test_a_released_checkpoint_resumes_to_the_weights_that_the_release_reached(released, name, caplog):
    stopped, finished = Run(released / "stopped" / name), Run(released / "finished" / name)
    with caplog.at_level("INFO", "dgtf"):
        result = dgtf.train(stopped.recipe_file, out=stopped.path, resume=True)
    assert "Resuming from step 2" in caplog.text
    assert result.keys() >= finished.result.keys()
    now, then = (flat(run.load_classifier().weights) for run in (stopped, finished))
    np.testing.assert_allclose(now, then, atol=1e-4)


@each_run({"0.1.0": ["vdn_guided"], "0.2.0": ["vdn_light", "vdn_compact", "auglearn"]})
def test_an_unfinished_run_of_a_retired_design_is_refused_and_left_as_it_is(released, name):
    run = Run(released / "stopped" / name)
    before = {path: path.read_bytes() for path in run.path.rglob("*.*")}
    with pytest.raises(dgtf.InputError, match="Finish it with dgtf 0.2.0"):
        dgtf.train(run.recipe_file, out=run.path, resume=True)
    assert {path: path.read_bytes() for path in run.path.rglob("*.*")} == before


@pytest.mark.slow
@each_run({"0.2.0": ["auglearn_over_vdn", "vdn_guided"]})
def test_a_retired_design_is_reported_and_saved_again_and_its_recipe_trains_todays(released, name, caplog, tmp_path):
    run = Run(released / "finished" / name)
    assert "Style swaps" in dgtf.report(run.path).read_text("utf-8")
    run.load_method().save(tmp_path / "again.keras")
    again = keras.saving.load_model(tmp_path / "again.keras")
    with answers(released, name) as then:
        check_pictures(again, then)
    with pytest.raises(dgtf.InputError, match="0.2.0 was the last to train"):
        again.train_step(None)
    dgtf.train(run.recipe_file, out=tmp_path / "new")
    assert "read with today's design" in caplog.text
    assert type(Run(tmp_path / "new").load_method()) in (dgtf.VDN, dgtf.AugLearn)


@pytest.mark.parametrize(
    ("text", "name", "chosen"),
    [
        ('extends = ["custom_erm", "parts/vdn_guided"]', "custom_vdn", {}),
        ('extends = "custom_vdn"\nmethod = {preset = "light", rec_weight = 3.0}', "custom_vdn", {"rec_weight": 3.0}),
        ('extends = "pacs_vdn"\nmethod = {networks = "compact", gan_weight = 0.3}', "pacs_vdn", {}),
        (
            'extends = "pacs_auglearn"\nmethod = {hold_out = false, inner_steps = 3}',
            "pacs_auglearn",
            {"inner_steps": 3},
        ),
        (
            'extends = "pacs_auglearn"\nmethod = {residual = true, augmented_share = 0.5}',
            "pacs_auglearn",
            {"augmented_share": 0.5},
        ),
        (
            'extends = "pacs_vdn_paper"\nmethod = {gan_loss = "hinge", swap_weight = 0.5}',
            "pacs_vdn_paper",
            {"swap_weight": 0.5},
        ),
        ('extends = "pacs_vdn_paper"\nmethod = {preset = "light"}', "pacs_vdn_paper", {"networks": "light"}),
        ('extends = "pacs_vdn_paper"\nmethod = {generator_width = 0}', "pacs_vdn_paper", {"generator_width": 256}),
        ('extends = "pacs_vdn"\nmethod = {generator_width = 0}', "pacs_vdn", {}),
        (
            'extends = "pacs_vdn_paper"\nmethod = {reconstruction = "rms"}',
            "pacs_vdn_paper",
            {"reconstruction": "pixels"},
        ),
    ],
)
def test_a_recipe_written_for_a_retired_design_keeps_only_its_authors_choices(tmp_path, caplog, text, name, chosen):
    (tmp_path / "mine.toml").write_text(text)
    assert load_recipe(tmp_path / "mine.toml") == load_recipe(name, {"name": "mine", "method": chosen})
    assert "dgtf 0.2.0 was the last" in caplog.text


@pytest.mark.parametrize(
    ("text", "widths"),
    [('extends = ["pacs_erm", "parts/vdn_paper"]', (128, 8)), ('method = {name = "vdn", r1_weight = 1.0}', (256, 64))],
)
def test_a_recipe_for_the_papers_networks_keeps_them(tmp_path, text, widths):
    (tmp_path / "mine.toml").write_text(text)
    recipe = load_recipe(tmp_path / "mine.toml")
    assert (recipe.method.networks, recipe.method.gan_weight, recipe.data.amplitude_mix) == ("paper", 1, 0)
    assert (recipe.method.generator_width, recipe.method.critic_width) == widths
    assert recipe.method.reconstruction == "pixels"


def test_a_stored_recipe_gets_todays_optimizers_with_todays_design(tmp_path):
    adam = '{name = "adam", learning_rate = 3e-3, momentum = 0.5, schedule = "cosine"}'
    text = 'format = 1\nmethod = {name = "vdn", networks = "guided"}\n'
    text += f"[train.auxiliary]\ngenerator = {adam}\ncritic = {adam}"
    (tmp_path / "recipe.toml").write_text(text)
    assert load_recipe(tmp_path / "recipe.toml").train.auxiliary == load_recipe("pacs_vdn").train.auxiliary


@pytest.mark.parametrize(("stored", "read"), [(0.01, 0.002), (0.003, 0.003)])
def test_a_stored_recipe_loses_the_neumann_step_that_diverged_and_keeps_a_chosen_one(tmp_path, stored, read):
    (tmp_path / "recipe.toml").write_text(f'format = 1\nmethod = {{name = "auglearn", neumann_step = {stored}}}')
    assert load_recipe(tmp_path / "recipe.toml").method.neumann_step == read


@pytest.mark.parametrize("place", ["export/1", "export/classifier.tflite", "finished/erm"])
def test_a_released_export_predicts_as_it_did(released, place):
    run = Run(released / "finished/erm")
    with answers(released, "erm") as then:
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


def test_the_first_run_of_format_1_answers_as_it_did():
    assert load_recipe(RUN.recipe_file).method.base.name == "vdn"
    assert RUN.result["steps"] == RUN.history[-1]["step"] == 2
    with np.load(RUN.path / "outputs.npz") as then:
        method = RUN.load_method()
        for model in (RUN.load_classifier(), method):
            np.testing.assert_allclose(model(then["images"]), then["logits"], atol=1e-5)
        check_pictures(method, then)


@each_run({"0.2.0": ["adapted"]})
def test_a_released_adapted_run_is_scored_without_the_images_that_it_saw(released, name):
    assert dgtf.evaluate(released / name, released / "images")["overlap"] > 36


@pytest.mark.parametrize(("stored", "kept"), [(0.25, None), (0.3, 0.3)])
def test_the_light_designs_reg_weight_gives_way_to_todays_and_a_users_own_stays(tmp_path, stored, kept):
    table = {"format": 1, "method": {"name": "vdn", "networks": "light", "reg_weight": stored}}
    assert upgraded(table, tmp_path)["method"].get("reg_weight") == kept
