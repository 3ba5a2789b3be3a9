import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from dgtf import InputError, files
from dgtf.destinations import PICTURE, Kind, check_file, check_folder, save_picture

TABLE = Kind.starting("a table", r"a,b\n")


@pytest.fixture
def run(tmp_path):
    for name in ("recipe.toml", "split.json"):
        files.write_text(tmp_path / "run" / name, "")
    return tmp_path / "run"


def test_only_an_output_of_the_same_kind_or_an_empty_file_is_replaced(tmp_path):
    out = tmp_path / "out"
    for text in ("a,b\n1,2\n", ""):
        out.write_text(text)
        assert check_file(out, TABLE) == out
    for kind in (TABLE, PICTURE, Kind.record("a record", "format")):
        for content in (b"a,b,mine\n", b"\xff\xfe", b"{", b'{"mine": 1}', b'["format"]'):
            out.write_bytes(content)
            with pytest.raises(InputError, match=f"is not {kind.name} that dgtf wrote"):
                check_file(out, kind)


def test_a_picture_of_dgtfs_is_told_from_the_same_pixels_saved_by_a_user(tmp_path):
    picture = Image.new("RGB", (4, 4), "red")
    picture.save(tmp_path / "theirs.png")
    save_picture(picture, tmp_path / "ours.png")
    assert [PICTURE.recognises(tmp_path / name) for name in ("theirs.png", "ours.png")] == [False, True]
    assert Image.open(tmp_path / "ours.png").tobytes() == picture.tobytes()


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_known_under_another_name(tmp_path, link):
    (tmp_path / "in.csv").write_text("a,b\n")
    link(tmp_path / "in.csv", tmp_path / "out.csv")
    with pytest.raises(InputError, match="also an input"):
        check_file(tmp_path / "out.csv", TABLE, [None, "http://host/model", str(tmp_path / "in.csv")])


@pytest.mark.parametrize("part", ["result.json", "Classifier.keras", "savedmodel/2", "checkpoints/a/b.csv"])
def test_a_runs_parts_are_kept_even_before_they_exist(run, part):
    (link := run.with_name("link")).symlink_to(run)
    for check in (lambda out: check_file(out, TABLE), check_folder):
        with pytest.raises(InputError, match="part of the run"):
            check(link / part)
    assert check_file(run / "scores.csv", TABLE)


def test_a_place_that_cannot_be_written_is_refused_and_nothing_is_made(tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    for out, cause in {
        ".": "is a folder",
        "file/a/b": "not a folder",
        "loop/a": "not a folder",
        "pipe": "exists",
    }.items():
        with pytest.raises(InputError, match=cause):
            check_file(tmp_path / out, TABLE)
    for out, cause in {".": "holds other files", "file": "not a folder"}.items():
        with pytest.raises(InputError, match=cause):
            check_folder(tmp_path / out)
    assert check_folder(tmp_path, own="file") == check_folder(tmp_path, shared=True) == tmp_path
    assert check_folder(tmp_path / "new/folder") and not (tmp_path / "new").exists()


def test_writing_keeps_links_permissions_and_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    files.write_text(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "private").read_text() == "new"
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with files.filling(check_folder("."), last="result") as staged:
        (staged / "result").touch()
    assert list(Path().iterdir()) == [Path("result")]


def test_what_a_killed_process_left_is_cleared_and_a_living_ones_is_kept(tmp_path):
    script = "import sys, pathlib; from dgtf import files\n"
    script += "with files.filling(pathlib.Path(sys.argv[1]), ''): print(flush=True); input()"
    (tmp_path / ".partial-notes").write_text("mine")
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdin=-1, stdout=-1) as writer:
        writer.stdout.readline()
        living = set(tmp_path.iterdir())
        check_file(tmp_path / "out.csv", TABLE)
        assert set(tmp_path.iterdir()) == living and len(living) == 3
        writer.kill()
    check_file(tmp_path / "out.csv", TABLE)
    assert list(tmp_path.iterdir()) == [tmp_path / ".partial-notes"]


def test_a_cache_forgets_only_its_own_old_files(tmp_path):
    old, kept = ["0" * 32, f"{'a' * 32}.sqlite"], ["mine.npy", f"{'b' * 32}.npy", "c" * 32]
    for name in (*old, *kept):
        (tmp_path / name).touch()
    (tmp_path / "folder").mkdir()
    for name in (*old, *kept[:2], "folder"):
        os.utime(tmp_path / name, (0, 0))
    files.forget_unused(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {*kept, "folder"}
