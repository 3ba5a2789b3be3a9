import csv

import numpy as np
import pytest
import scipy.stats
from filelock import FileLock

import dgtf
from dgtf.experiments.summary import Summary
from dgtf.experiments.sweep import Sweep
from tests.helpers import DOMAINS, command, write_domains

BASELINE = np.array([0.50, 0.60, 0.70])


def sweep(domains, out, *extra):
    return command("sweep", "--recipe", "digits4_vdn", "digits4_erm", "--data", domains, "--out", out, *extra)


def with_gains(gains):
    def accuracy(recipe):
        own = BASELINE + (np.array(gains) if recipe.method.name == "vdn" else 0)
        return own[recipe.train.seed] + 0.1 * (recipe.data.target == "red")

    return accuracy


@pytest.mark.parametrize(
    ("gains", "answer"),
    [
        ([0.04, 0.05, 0.06], "Use digits4_vdn"),
        ([-0.04, 0.1, 0.06], "No clear difference"),
        ([-0.04, -0.05, -0.06], "Use digits4_erm"),
    ],
)
def test_the_table_pairs_seeds_and_the_verdict_follows_the_interval(
    domains, tmp_path, pretend_to_train, capsys, gains, answer
):
    pretend_to_train(with_gains(gains))
    assert sweep(domains, tmp_path) == 0
    assert answer in capsys.readouterr().out
    header, baseline, rival = Summary(Sweep.open(tmp_path)).table()
    assert header[1:5] == list(DOMAINS)
    assert baseline == ["digits4_erm", *["60.0 ± 5.8"] * 3, "70.0 ± 5.8", "62.5 ± 5.8", ""]
    low, high = scipy.stats.ttest_rel(100 * (BASELINE + gains), 100 * BASELINE).confidence_interval()
    assert rival[-1] == f"{100 * np.mean(gains):+.1f} [{low:+.1f}, {high:+.1f}]"


def test_a_failed_or_claimed_cell_stops_no_other_and_a_second_call_does_only_what_is_missing(
    domains, tmp_path, pretend_to_train, capsys
):
    launched = pretend_to_train(lambda recipe: None if recipe.data.target == "green" else 0.5)
    assert sweep(domains, tmp_path, "--seeds", "0") == 1
    assert len(launched) == 8
    assert "digits4_vdn, target green, seed 0" in capsys.readouterr().err
    launched = pretend_to_train(lambda recipe: 0.5)
    with FileLock(tmp_path / "digits4_erm/green/seed0/.claim"):
        assert sweep(domains, tmp_path, "--seeds", "0") == 0
    assert [(recipe.name, recipe.data.target) for recipe in launched] == [("digits4_vdn", "green")]
    assert sweep(domains, tmp_path, "--seeds", "0") == 0
    assert "one seed cannot tell" in capsys.readouterr().out
    assert sweep(domains, tmp_path, "--steps", "7") == 2
    assert "train.steps: was" in capsys.readouterr().err
    assert len(launched) == 2


def test_names_stay_text_and_a_domain_that_tuning_saw_is_marked(tmp_path, pretend_to_train):
    data, out = write_domains(tmp_path / "data", ["+a", "b|c", "50%_d"], 2), tmp_path / "out"
    pretend_to_train(lambda recipe: 0.5)
    seen = "tune.seen_domains=['b|c']"
    assert (
        command("train", "--recipe", "digits4_erm", "--data", data, "--target", "all", "--set", seen, "--out", out) == 0
    )
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        assert [row["target"] for row in csv.DictReader(file)] == ["'+a", "50%_d", "b|c"]
    assert r"b\|c" in (out / "table.md").read_text("utf-8")
    assert r"50\%\_d" in (out / "table.tex").read_text("utf-8")
    assert Summary(Sweep.open(out)).table()[1][1:4] == ["50.0", "50.0", "50.0†"]


def test_from_python_all_targets_are_a_sweep_whose_outcome_is_returned(domains, tmp_path, pretend_to_train, capsys):
    pretend_to_train(lambda recipe: None if recipe.data.target == "red" else 0.5)
    outcome = dgtf.train("digits4_erm", data=domains, target="all", seed=3, out=tmp_path)
    assert [run["target"] for run in outcome["runs"]] == ["blue", "green", "grey"]
    assert (outcome["failed"], outcome["recommended"]) == (["digits4_erm, target red, seed 3"], None)
    assert outcome["table"][1][1:5] == ["50.0", "50.0", "50.0", "-"]
    assert capsys.readouterr() == ("", "")


def test_what_its_runs_would_refuse_a_sweep_refuses_before_the_first(domains, tmp_path, pretend_to_train):
    launched = pretend_to_train(lambda recipe: 0.5)
    with pytest.raises(dgtf.InputError, match="'coral' needs"):
        dgtf.sweep(["digits4_erm", "digits4_coral"], data=domains, overrides={"train.batch_size": 3}, out=tmp_path)
    assert (launched, list(tmp_path.iterdir())) == ([], [])


@pytest.mark.parametrize(
    ("kind", "failing", "recommended"),
    [
        ("chance", ["erm", "vdn"], None),
        ("diverged", ["vdn"], "digits4_erm"),
        ("diverged", ["erm"], "digits4_vdn"),
        ("target_chance", ["erm", "vdn"], None),
        ("overlap", ["erm", "vdn"], "digits4_vdn"),
    ],
)
def test_a_recipe_that_failed_to_learn_is_never_recommended(
    domains, tmp_path, pretend_to_train, kind, failing, recommended
):
    pretend_to_train(with_gains([0.04, 0.05, 0.06]), lambda recipe: [kind] * (recipe.method.name in failing))
    outcome = dgtf.sweep(["digits4_erm", "digits4_vdn"], data=domains, targets=["red"], out=tmp_path)
    assert (outcome["recommended"], bool(outcome["command"])) == (recommended, bool(recommended))
    assert f"In {3 * len(failing)} of 6 runs" in outcome["notes"][-1]
    assert any(row[1].endswith("*") for row in outcome["table"]) == (kind in ("chance", "diverged"))
    assert kind in (tmp_path / "results.csv").read_text("utf-8")
