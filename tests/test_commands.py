"""The commands as Python functions. What they share with the command line is tested through that."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dgtf
from dgtf.experiments.launching import needed_imports
from dgtf.methods.catalogue import REGISTERED
from dgtf.recipe.loading import load_recipe
from tests.helpers import CLASSES, DOMAINS, command, tiny_recipe


def test_check_data_returns_counts_and_findings_and_prints_nothing(domains, capfd):
    report = dgtf.check_data(domains)
    assert (report["counts"], report["findings"]) == ({name: dict.fromkeys(CLASSES, 12) for name in DOMAINS}, [])
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_a_sweep_turns_its_runs_messages_into_logs_and_prints_nothing(domains, tmp_path, capfd, caplog):
    with caplog.at_level("INFO", "dgtf"):
        outcome = dgtf.sweep(tiny_recipe(domains, {"train.steps": 40}), targets="red,green", seeds=[1], out=tmp_path)
    (run,) = outcome["runs"]
    assert (run["targets"], run["seed"], outcome["failed"]) == (["green", "red"], 1, [])
    assert (run["folder"] / "classifier.keras").exists()
    assert "Step 40 of 40" in caplog.text
    assert capfd.readouterr() == ("", "")


def test_a_study_imports_the_module_that_registered_its_method(domains, monkeypatch):
    recipe = tiny_recipe(domains, {"method.name": "auglearn"})
    assert needed_imports([recipe]) == []
    monkeypatch.setitem(REGISTERED, "erm", type("Mine", (), {"__module__": "shutil"}))
    assert needed_imports([recipe]) == [shutil.__file__]
    monkeypatch.setitem(REGISTERED, "erm", type("Mine", (), {"__module__": "__main__"}))
    with pytest.raises(dgtf.InputError, match="cannot see 'erm'.*Register it in a module"):
        needed_imports([recipe])


@pytest.mark.slow
def test_every_name_imports_without_the_tfds_extra():
    script = "import sys; sys.modules['tensorflow_datasets'] = None\n"
    script += "from dgtf import *\nprint(VDN.__name__); register_tfds()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "VDN\n"
    assert "pip install '.[tfds]'" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("result.json", lambda content: {"format": 1}, "lacks a proper recipe, method"),
        ("result.json", lambda content: {**content, "domains": {"red": {}}}, "domains.red.role"),
        ("result.json", lambda content: {**content, "temperature": "1"}, "temperature"),
        ("result.json", lambda content: [], "damaged"),
        ("history.json", lambda content: {"format": 1, "records": [{}]}, "records.0.step"),
        ("split.json", lambda content: {**content, "validation": [["a"]]}, "validation.0"),
    ],
)
def test_a_record_that_lacks_fields_is_named_with_them(finished_run, tmp_path, capsys, name, damage, cause):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (run / name).write_text(json.dumps(damage(json.loads((run / name).read_bytes()))))
    arguments = ["report", run] if name == "history.json" else ["export", run, "--out", tmp_path / "out"]
    command(*arguments)
    (line,) = capsys.readouterr().err.splitlines()
    assert all(part in line for part in (name, cause, "Restore it"))


@pytest.mark.parametrize(
    "text",
    [f"a = {'[' * 5000}{']' * 5000}", f"a = {'{a = ' * 5000}1{'}' * 5000}", f"[{'a.' * 900}a]", f"{'a.' * 900}a = 1"],
    ids=["lists", "inline tables", "header", "key"],
)
def test_a_recipe_nested_too_deep_gets_one_message(tmp_path, capsys, text):
    (tmp_path / "deep.toml").write_text(text)
    assert command("recipes", tmp_path / "deep.toml") == 2
    if "=" in text:
        assert command("recipes", "quickstart", "--set", text) == 2
    assert all("nests over 50 deep" in line or "over 200 dots" in line for line in capsys.readouterr().err.splitlines())


def test_an_endless_chain_of_recipes_gets_one_message(tmp_path):
    for number in range(120):
        Path(tmp_path, f"{number}.toml").write_text(f"extends = '{number + 1}'")
    with pytest.raises(dgtf.InputError, match="over 100 recipes"):
        load_recipe(tmp_path / "0.toml")
