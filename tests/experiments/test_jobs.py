"""Runs side by side. Their processes are real, and stand in for `dgtf train` without TensorFlow."""

import json
import sys
from pathlib import Path

import pytest

import dgtf
from dgtf.experiments.jobs import shares
from dgtf.recipe.loading import load_recipe
from dgtf.training.hardware import machine
from tests.helpers import command

RESULT = Path(__file__).parents[1] / "released/format1/result.json"
STAND_IN = """#!{python}
import json, os, pathlib, shutil, signal, sys, time

given = dict(flag[2:].split("=", 1) for flag in sys.argv if "=" in flag)
out, target = pathlib.Path(given["out"]), given["target"]
signal.signal(signal.SIGTERM, lambda *_: (out / "saved").touch() or sys.exit(130))
(out / "began").write_text(json.dumps([os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")]))
while len(list(out.parents[1].glob("*/*/began"))) < 2:  # One at a time, this would never end.
    time.sleep(0.01)
if {interrupts}:
    if target == "green":
        os.kill(os.getppid(), signal.SIGTERM)
    time.sleep(600)
if target == "green":
    sys.exit("Error: It broke.")
shutil.copy({result!r}, out)
"""


@pytest.fixture
def on_machine(monkeypatch):
    def pretend(cores=8, gibibytes=64, gpus=0, **variables):
        monkeypatch.setattr(machine, "cores", lambda: cores)
        monkeypatch.setattr(machine, "memory_bytes", lambda: gibibytes * 2**30)
        monkeypatch.setattr(machine, "installed_gpus", lambda: ["A GPU"] * gpus)
        for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return pretend


@pytest.fixture
def sweep(domains, tmp_path, monkeypatch, on_machine):
    def run(interrupts=False):
        on_machine(cores=4, gpus=2)
        program = tmp_path / "python"
        program.write_text(STAND_IN.format(python=sys.executable, interrupts=interrupts, result=str(RESULT)))
        program.chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(program))
        return command("sweep", "--recipe", "digits4_erm", "--data", domains, "--seeds", "0", "--out", tmp_path / "out")

    return run


@pytest.mark.parametrize(
    ("given", "recipe", "runs", "jobs", "threads"),
    [
        ({}, "digits4_erm", 12, None, ["1"] * 8),
        ({}, "digits4_erm", 3, None, ["2", "3", "3"]),
        ({}, "digits4_erm", 1, 4, [None]),
        ({"gibibytes": 16}, "pacs_vdn_paper", 12, None, ["4", "4"]),
        ({"gibibytes": 2}, "pacs_vdn_paper", 12, None, [None]),
        ({"cores": 2}, "digits4_erm", 12, 3, ["1"] * 3),
        ({"TF_NUM_INTRAOP_THREADS": "1"}, "digits4_erm", 12, None, [None]),
        ({"TF_NUM_INTRAOP_THREADS": "1"}, "digits4_erm", 12, 2, [None, None]),
    ],
)
def test_jobs_divide_the_cores_within_the_memory(on_machine, given, recipe, runs, jobs, threads):
    on_machine(**given)
    assert [share.get("TF_NUM_INTRAOP_THREADS") for share in shares([load_recipe(recipe)], runs, jobs)] == threads


@pytest.mark.parametrize(
    ("visible", "each", "jobs", "gpus"),
    [
        (None, 0, None, ["0", "1", "2", "3"]),
        ("3, 1,-1,2", 0, None, ["3", "1"]),
        ("3,1", 0, 3, ["3", "1", "3"]),
        (None, 2, None, ["0,1", "2,3"]),
        ("", 0, 2, [None, None]),
    ],
)
def test_each_job_has_its_own_gpus(on_machine, visible, each, jobs, gpus):
    on_machine(gpus=4, **({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}))
    found = shares([load_recipe("pacs_erm", {"train.gpus": each})], 12, jobs)
    assert [share.get("CUDA_VISIBLE_DEVICES") for share in found] == gpus


def test_runs_go_on_together_and_a_failure_is_named_and_stops_no_other(sweep, tmp_path, capsys):
    assert sweep() == 1
    runs = tmp_path / "out/digits4_erm"
    assert sorted(path.parts[-3] for path in runs.glob("*/*/result.json")) == ["blue", "grey", "red"]
    first_two = [json.loads((runs / target / "seed0/began").read_text()) for target in ("blue", "green")]
    assert sorted(first_two) == [["0", "2"], ["1", "2"]]
    assert "Error: [digits4_erm/green/seed0] It broke." in capsys.readouterr().err


def test_a_signal_lets_each_run_save_and_starts_no_more(sweep, tmp_path, capsys):
    assert sweep(interrupts=True) == 130
    for mark in ("began", "saved"):
        assert sorted(path.parts[-3] for path in tmp_path.glob(f"out/*/*/*/{mark}")) == ["blue", "green"]
    assert "Run the same command again" in capsys.readouterr().err


def test_no_jobs_are_refused(tmp_path):
    with pytest.raises(dgtf.InputError, match="jobs must be"):
        dgtf.sweep("digits4_erm", out=tmp_path, jobs=0)
