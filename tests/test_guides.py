"""Runs the guides' own code blocks, with a small network and few steps in place of the real ones."""

import re
import shlex
import sys
from pathlib import Path

import dgtf
from dgtf.methods.catalogue import METHODS
from dgtf.runs import Run
from tests.helpers import command, dataset, tiny_model, write_domains

DOCS = Path(__file__).parents[1] / "docs"
SMALL = ["--steps=4", "--set=data.image_size=16", "--set=train.validations=1"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("dgtf ")]


def test_the_path_from_a_folder_of_images_to_a_new_site(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_domains(tmp_path / "images", ["north", "south", "west", "new_site"], 4)
    (tmp_path / "images/new_site").rename("new_site")
    convnet = [*SMALL, "--set=model.backbone=convnet", "--set=model.width=4"]
    for arguments in commands("guides/own-images.md"):
        extra = [*convnet, "--seeds=0", "--target=west"] if arguments[0] == "sweep" else []
        assert command(*arguments, *extra) == 0, arguments
    assert "on 12 images" in capsys.readouterr().out
    assert Run(Path("runs/final")).result["sources"] == ["north", "south", "west"]
    page = Path("runs/study/report.html").read_text("utf-8")
    assert "No clear difference" in page
    assert "Learned augmentation" in page


def test_a_method_and_a_backbone_from_outside_the_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_idea.py").write_text(blocks("guides/own-method.md", "python")[0])
    for name, text in zip(["plain.toml", "confident.toml"], blocks("guides/own-method.md", "toml"), strict=True):
        Path(name).write_text(text)
    (sweep,) = commands("guides/own-method.md")
    try:
        assert command(*sweep, *SMALL, "--seeds=0") == 0
    finally:
        METHODS.pop("confidence_penalty", None)
    run = Run(Path("runs/idea/confident/photo/seed0"))
    assert (run.result["method"], run.recipe["model"]["depth"]) == ("confidence_penalty", 2)
    assert run.history[0]["confidence"] < 0


def test_the_keras_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    batches = dataset().unbatch()
    by_domain = [
        batches.filter(lambda x, y, d=domain: x["domains"] == d).map(lambda x, y: (x["images"], y))
        for domain in range(3)
    ]
    names = {"model": tiny_model(), "domain_datasets": by_domain, "validation": dataset()}
    code = "".join(blocks("keras.md", "python")[:2]).replace("1000", "3").replace("block2_out", "early")
    exec(code, names)
    assert int(names["method"].step.numpy()) == 3
    assert next(dgtf.predict("classifier.keras", write_domains(tmp_path / "images", "a", 1))).label in (
        "cat",
        "dog",
        "fox",
    )
