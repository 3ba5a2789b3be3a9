import csv
import shutil
import subprocess
import sys

import pytest

import dgtf
from tests.helpers import CLASSES, command, write_domains


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data nowhere", "nowhere does not exist"),
        ("--target rde", "The target 'rde' is not a domain of this data. Did you mean 'red'?"),
        ("--set data.exclude=['blue','green']", "needs at least 2 source domains"),
        ("--set data.exclude=['blue','green','grey']", "No source domain is left"),
        ("--set train.batch_size=1", "Set it to 2 or more"),
        ("--set train.domains_per_step=1", "too few for 'vdn'"),
        ("--set method.name=coral --set train.batch_size=3", "the 2 images that 'coral' needs"),
        ("--target red,blu", "Did you mean 'blue'?"),
        ("--set train.batch_size=3000000000", "train.batch_size (now 3000000000) or data.image_size (now 32 x 32)"),
        ("--set method.split=blok2", "Did you mean 'block2'"),
        ("--recipe pacs_vnd", "Did you mean 'pacs_vdn'"),
        ("--steps 0", "at least 1"),
        ("--import no_such_module", "Cannot import"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_writes_nothing(domains, tmp_path, capsys, arguments, message):
    start = ["train", "--recipe", "digits4_vdn", "--data", domains, "--target", "red", "--out", tmp_path / "run"]
    assert command(*start, *arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "arguments", [["--help"], ["recipes"], ["train", "--recipe", "pacs_vdn", "--set", "train.sed=1"]]
)
def test_help_and_recipe_errors_do_not_wait_for_tensorflow(arguments):
    imported = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dgtf", *arguments], capture_output=True, text=True
    ).stderr
    assert "| dgtf.cli\n" in imported
    assert "tensorflow" not in imported
    assert "numpy" not in imported


def test_every_public_name_exists():
    assert all(getattr(dgtf, name).__name__ == name for name in dgtf.__all__)


@pytest.mark.slow
def test_a_classifier_loads_after_a_bare_import(finished_run):
    script = "import sys, dgtf, keras; print(keras.saving.load_model(sys.argv[1]).image_size)"
    done = subprocess.run(
        [sys.executable, "-c", script, finished_run / "classifier.keras"], capture_output=True, text=True
    )
    assert done.stdout == "(16, 20)\n"


def test_predict_goes_past_an_unreadable_image_and_keeps_text_as_text(finished_run, domains, tmp_path, capsys):
    folder = shutil.copytree(domains / "blue", tmp_path / "images")
    (folder / "bär/broken.jpg").write_text("not an image")
    assert command("predict", finished_run, folder, "--out", tmp_path / "out.csv", "--probabilities") == 1
    assert "broken.jpg" in capsys.readouterr().err
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    assert header[:3] == ["path", "label", "confidence"]
    assert len(rows) == 36
    assert {row[1] for row in rows} == {"'=1+1", "<script>", "bär"}
    assert all(float(row[2]) == max(map(float, row[3:-1])) for row in rows)


def test_evaluate_takes_one_sites_folder_of_classes(finished_run, domains, capsys):
    assert command("evaluate", finished_run / "savedmodel", "--data", domains / "blue") == 0
    assert "Accuracy: 100.0% (90.3 to 100.0; 36 images)" in capsys.readouterr().out


def test_data_check_prints_names_as_they_are_and_leaves_the_data_alone(tmp_path, capsys):
    root = write_domains(tmp_path / "data", ["[bold]a", "b"], 2)
    before = sorted(root.rglob("*"))
    assert command("data", "check", root, "--out", tmp_path / "sheet.png") == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("[bold]a", "No findings", *CLASSES))
    assert (tmp_path / "sheet.png").exists()
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("export {run} --format tflite --out .", "labels.txt"),
        ("export {run} --format tflite --out .", "MODEL_CARD.md"),
        ("data check {data} --out mine.png", "mine.png"),
        ("adapt {run} --data {data}/red --out .", "notes.txt"),
        ("tune --recipe digits4_erm --data {data} --target red --out .", "oracle"),
        ("train --recipe digits4_erm --data {data} --target all --out .", "report.html"),
    ],
)
def test_a_users_file_is_kept_and_the_work_never_starts(finished_run, domains, tmp_path, monkeypatch, words, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("mine")
    assert command(*(word.format(run=finished_run, data=domains) for word in words.split())) == 2
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}
