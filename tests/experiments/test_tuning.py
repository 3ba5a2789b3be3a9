import os
import shutil
import subprocess
import sys

import pytest

import dgtf
from dgtf.recipe.loading import load_recipe
from dgtf.runs import Run
from tests.helpers import command, free_port, tiny_recipe


def tune(domains, out, *extra):
    return command("tune", "--recipe", "digits4_vdn", "--data", domains, "--target", "red", "--out", out, *extra)


def peaked(recipe):
    return 1 / (1 + abs(recipe.method.rec_weight - 2))


@pytest.mark.parametrize("algorithm", ["random", "bayesian"])
def test_a_search_holds_out_each_source_resumes_and_writes_its_best(domains, tmp_path, pretend_to_train, algorithm):
    launched = pretend_to_train(peaked)
    options = ["--set", f"tune.algorithm={algorithm}", "--set", "tune.space.method.rec_weight={min=0.5, max=4}"]
    options += ["--set", "tune.space.data.image_size={values=[16, [16, 24]]}"]
    assert tune(domains, tmp_path, "--trials", "3", *options) == 0
    assert tune(domains, tmp_path, "--trials", "6", *options) == 0
    assert [recipe.data.target for recipe in launched] == ["blue", "green", "grey"] * 6
    assert {recipe.data.exclude for recipe in launched} == {("red",)}
    best = load_recipe(tmp_path / "best.toml")
    assert best.method == max(launched, key=peaked).method
    assert (best.data.target, best.data.exclude, best.tune.seen_domains) == ("red", (), ("blue", "green", "grey"))
    assert tune(domains, tmp_path) == 2


def test_hyperband_shortens_trials_and_a_failed_trial_stops_no_other(domains, tmp_path, pretend_to_train):
    launched = pretend_to_train(lambda recipe: None if len(launched) == 1 else peaked(recipe))
    options = ["--set", "tune.algorithm=hyperband", "--set", "tune.objective=validation", "--steps", "90"]
    assert tune(domains, tmp_path, "--trials", "18", *options) == 0
    assert {recipe.train.steps for recipe in launched} == {10, 30, 90}
    assert load_recipe(tmp_path / "best.toml").train.steps == 90


def test_hyperbands_winner_has_run_at_full_length_however_few_the_trials(domains, tmp_path, pretend_to_train):
    launched = pretend_to_train(lambda recipe: recipe.train.optimizer.learning_rate + recipe.train.steps / 1000)
    options = {"data": domains, "trials": 8, "steps": 90, "out": tmp_path, "target": "red"}
    overrides = {"tune.algorithm": "hyperband", "tune.objective": "validation"}
    best, again = (dgtf.tune("digits4_erm", overrides=overrides, **options) for _ in range(2))
    assert [recipe.train.steps for recipe in launched] == [10] * 8 + [30] * 3 + [90]
    rate = max(recipe.train.optimizer.learning_rate for recipe in launched)
    assert (best["values"], best["score"]) == ({"train.optimizer.learning_rate": rate}, pytest.approx(rate + 0.09))
    assert again == best


def test_a_failure_is_named_and_the_same_command_then_tries_again(domains, tmp_path, pretend_to_train, capsys):
    def full_disk(recipe):
        raise OSError(28, "No space left on device")

    for score, said in ((full_disk, "No space left on device"), (lambda recipe: None, "failed with status 1")):
        pretend_to_train(score)
        assert tune(domains, tmp_path, "--trials", "2") == 1
        assert said in capsys.readouterr().err
    pretend_to_train(peaked)
    assert tune(domains, tmp_path, "--trials", "2") == 0


def test_from_python_the_best_trial_is_returned_and_every_target_stays_out(domains, tmp_path, pretend_to_train, capsys):
    launched = pretend_to_train(lambda recipe: recipe.train.optimizer.learning_rate)
    best = dgtf.tune("digits4_erm", data=domains, target=["red", "grey"], trials=2, out=tmp_path)
    rate = max(recipe.train.optimizer.learning_rate for recipe in launched)
    assert (best["values"], best["trials"]) == ({"train.optimizer.learning_rate": rate}, 2)
    assert load_recipe(best["recipe"]).train.optimizer.learning_rate == rate
    assert {recipe.data.exclude for recipe in launched} == {("grey", "red")}
    assert capsys.readouterr() == ("", "")


def test_a_bad_space_is_refused_before_any_trial(domains, tmp_path, capsys):
    assert tune(domains, tmp_path / "out", "--set", "tune.space.method.rec_wieght={min=1, max=2}") == 2
    assert "Did you mean 'rec_weight'" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_chief_and_two_workers_find_the_same_trials_with_the_target_overwritten(domains, tmp_path):
    data = shutil.copytree(domains, tmp_path / "data")
    (tmp_path / "tiny.toml").write_text(
        tiny_recipe(data, {"tune": {"algorithm": "random", "objective": "validation"}}).to_toml()
    )
    arguments = ["tune", "--recipe", tmp_path / "tiny.toml", "--trials", "2", "--out"]
    assert command(*arguments, tmp_path / "alone") == 0

    for path in data.glob("red/*/*"):
        path.write_bytes(b"garbage")
    cluster = {**os.environ, "KERASTUNER_ORACLE_PORT": str(free_port())}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dgtf", *arguments, tmp_path / "shared"],
            env={**cluster, "KERASTUNER_TUNER_ID": name},
        )
        for name in ("chief", "tuner0", "tuner1")
    ]
    try:
        assert [process.wait(400) for process in processes] == [0, 0, 0]
    finally:
        for process in processes:
            process.kill()

    def trials(folder):
        runs = [Run(path) for path in sorted(folder.glob("trials/*/fold0"))]
        return [(run.recipe["train"]["optimizer"], run.history, run.result["val_accuracy"]) for run in runs]

    assert len(trials(tmp_path / "alone")) == 2
    assert trials(tmp_path / "shared") == trials(tmp_path / "alone")
    assert (tmp_path / "shared/best.toml").read_text() == (tmp_path / "alone/best.toml").read_text()


def test_a_trial_that_diverged_is_not_the_best_and_a_search_of_only_such_says_so(
    domains, tmp_path, pretend_to_train, caplog
):
    options = {"data": domains, "target": "red", "trials": 2, "overrides": {"tune.objective": "validation"}}
    launched = pretend_to_train(lambda recipe: 1 / len(launched), lambda recipe: ["diverged"] * (len(launched) == 1))
    assert dgtf.tune("digits4_erm", out=tmp_path / "one", **options)["score"] == 0.5
    assert "not recommended" not in caplog.text
    pretend_to_train(lambda recipe: 0.3, lambda recipe: ["chance"])
    best = dgtf.tune("digits4_erm", out=tmp_path / "all", **options)
    assert [finding["kind"] for finding in best["findings"]] == ["chance"]
    assert all("not recommended" in text for text in (caplog.text, best["recipe"].read_text("utf-8")))
