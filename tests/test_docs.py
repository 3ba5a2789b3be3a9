"""Every code block in the docs works as it stands, and the reference is whole."""

import ast
import csv
import inspect
import json
import re
import sys
import textwrap
from pathlib import Path

import click
import pytest

import dgtf
from dgtf.methods.catalogue import BUILT_IN, METHOD_SETTINGS, REGISTERED, method_named
from dgtf.networks.backbones import BACKBONES
from dgtf.runs import Run
from dgtf.settings.models import MODEL_SETTINGS
from tests.doc_pages import PAGES, ROOT, STEPS, Block, Reader, blocks, blocks_of, programs_in

TUTORIAL, OWN_METHOD, KERAS = "docs/tutorial.md", "docs/guides/own-method.md", "docs/keras.md"
NEW_SITE = "docs/guides/new-site.md"
WITH_CODE = [page for page in PAGES if any(block.language for block in blocks_of(page))]
WITH_PYTHON = [page for page in PAGES if any(block.language == "python" for block in blocks_of(page))]


@pytest.fixture
def reader(request, tmp_path, monkeypatch):
    """In an empty folder. What its page imports and registers is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in BUILT_IN:
        method_named(name)
    known = [(table, set(table)) for table in (REGISTERED, METHOD_SETTINGS, BACKBONES, MODEL_SETTINGS)]
    yield Reader(request, monkeypatch)
    for table, names in known:
        for name in set(table) - names:
            del table[name]
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.parametrize("page", WITH_CODE)
def test_commands_parse_and_files_load(reader, page):
    assert reader.follow(page)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in WITH_PYTHON if page not in (TUTORIAL, NEW_SITE, OWN_METHOD, KERAS)])
def test_python_runs(reader, page):
    reader.follow(page, python=True)
    assert "__builtins__" in reader.names, "No block ran."


@pytest.mark.slow
def test_the_tutorial_goes_from_a_folder_to_a_served_model(reader):
    reader.follow(TUTORIAL, python=True, shell=True)
    assert "custom_probe" in Path("runs/custom_probe_all_seed0/report.html").read_text("utf-8")
    assert Run(Path("runs/final")).result["sources"] == ["north", "south", "west"]
    assert Path("models/phone/classifier.tflite").exists()
    with Path("predictions.csv").open() as file:
        labels = [row["label"] for row in csv.DictReader(file)]
    assert len(labels) == 180
    assert set(labels) <= {"disc", "square", "triangle"}
    page = Path("runs/methods/report.html").read_text("utf-8")
    assert "Style swaps" in page
    assert "Learned augmentation" in page


@pytest.mark.slow
def test_the_guide_to_a_new_site_goes_on_from_the_tutorials_first_run(reader):
    reader.follow(TUTORIAL, python=True, shell=True, until="dgtf sweep")
    reader.follow(NEW_SITE, python=True, shell=True)
    assert json.loads(Path("shift.json").read_text("utf-8"))["shifted"] is True
    assert [Run(Path("runs", name)).result["adaptation"]["images"] for name in ("unlabelled", "site")] == [90, 40]
    assert Path("models/west/1/saved_model.pb").exists()


@pytest.mark.slow
def test_methods_and_a_backbone_from_outside_the_package(reader, capsys):
    reader.follow(OWN_METHOD, python=True, shell=True)
    assert "No clear difference" in capsys.readouterr().out
    run = Run(Path("runs/idea/confident/photo/seed0"))
    assert (run.result["method"], run.recipe["model"]["depth"]) == ("confidence_penalty", 2)
    assert run.history[0]["confidence"] < 0
    assert Run(Path("runs/critic")).history[0]["domain"] < 0


@pytest.mark.slow
def test_the_keras_page_trains_and_saves_a_classifier(reader):
    reader.follow(KERAS, python=True)
    assert int(reader.names["method"].step.numpy()) == STEPS
    assert next(dgtf.predict("classifier.keras", "images/north")).label in reader.names["class_names"]


@pytest.mark.parametrize(
    ("language", "text", "error"),
    [
        ("sh", "dgtf train --recipe quickstart --stepz 3", click.NoSuchOption),
        ("sh", "pip install . && python scripts/train.py --recipe quickstop", dgtf.InputError),
        ("sh", "dgtf sweep --recipe pacs_erm pacs_vdm --out runs/a", dgtf.InputError),
        ("sh", "dgtf sweep --recipe pacs_erm --variants vdn_table4 --out runs/a", dgtf.InputError),
        ("sh", "dgft recipes", AssertionError),
        ("sh", "dgtf recipes $unset", AssertionError),
        ("toml", "[train]\nstepz = 3", dgtf.InputError),
        ("toml", "[[source]]\npath = 'nowhere'", dgtf.InputError),
        ("python", "print(undefined)", NameError),
        ("ruby", "puts 1", AssertionError),
    ],
)
def test_a_wrong_block_is_caught(reader, language, text, error):
    with pytest.raises(error):
        reader.take(Block(language, "", text, 0), python=True)


def test_blocks_are_found_and_expanded_as_a_shell_would():
    (block,) = blocks(
        '1. Run:\n\n   ```sh\n   a="b c"\n   X=1 one $a \\\n     "$a"  # Not this.\n   two && three\n   ```\n'
    )
    assert programs_in(block.text) == [["one", "b", "c", "b c"], ["two"], ["three"]]


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: dgtf\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(dgtf.__all__)


def test_the_examples_in_docstrings_fit_the_signatures():
    calls = []
    for name in dgtf.__all__:
        for example in re.findall(r"^Example:\n((?: {4}.*\n?)+)", inspect.getdoc(getattr(dgtf, name)), re.MULTILINE):
            calls += [node for node in ast.walk(ast.parse(textwrap.dedent(example))) if isinstance(node, ast.Call)]
    ours = [call for call in calls if re.fullmatch(r"dgtf[\w.]+", ast.unparse(call.func))]
    assert ours
    for call in ours:
        inspect.signature(eval(ast.unparse(call.func))).bind(*call.args, **{key.arg: key for key in call.keywords})


def test_the_architecture_names_the_modules_that_exist():
    page, package = (ROOT / "docs/architecture.md").read_text("utf-8"), ROOT / "dgtf"
    named = {name.strip("/") for name in re.findall(r"`([\w/]+)`", page)}
    present = {path.stem for path in [*package.glob("*.py"), *(each.parent for each in package.glob("*/*.py"))]}
    assert {name for name in present if not name.startswith("_")} <= named
