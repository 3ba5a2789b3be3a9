import csv
import shutil

import pytest

import dgtf
from dgtf.data.readers.manifest import read_ids
from tests.helpers import CLASSES, command, write_image


def test_predict_keeps_a_manifests_ids_order_and_repeats(finished_run, domains, tmp_path):
    (tmp_path / "scans").mkdir()
    for number, name in enumerate(CLASSES):
        shutil.copy(domains / "blue" / name / "0.png", tmp_path / f"scans/00{number}.png")
    manifest, out = tmp_path / "test.csv", tmp_path / "out.csv"
    manifest.write_text("id,notes\n002,\n000,x\n404,\n1,\n002,\n")
    assert command("predict", finished_run, manifest, "--images", tmp_path / "scans", "--out", out) == 1
    rows = list(csv.DictReader(out.read_text("utf-8").splitlines()))
    assert list(rows[0]) == ["id", "path", "label", "confidence", "familiarity"]
    assert [(row["id"], row["label"]) for row in rows] == [
        *[("002", "bär"), ("000", "'=1+1"), ("404", ""), ("1", "<script>"), ("002", "bär")]
    ]
    assert command("predict", finished_run, manifest, "--images", tmp_path / "scans", "--out", manifest) == 2
    with pytest.raises(dgtf.InputError, match="say where their images lie with --images"):
        dgtf.predict(finished_run, manifest)


@pytest.mark.parametrize(
    ("text", "images", "ids"),
    [
        ("path\nx/b_02.png\n./x/b_01.png", None, ["x/b_02.png", "./x/b_01.png"]),
        ("\ufeffTitle;\r\n;\r\nFile;ID\r\nx\\b_02.png;z\r\nx/b_01.png;a\r\n", None, ["z", "a"]),
        ("filename\nb_02.png\nB_01", ".", ["b_02.png", "B_01"]),
        ("Image ID,label\n2.0,#N/A\n1,", "x/b_{id}.png", ["2.0", "1"]),
    ],
)
def test_a_row_finds_its_image_by_path_name_or_number(tmp_path, text, images, ids):
    paths = [write_image(tmp_path / f"x/b_0{number}.png") for number in (2, 1)]
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert read_ids(tmp_path / "list.csv", images and tmp_path / images) == list(zip(ids, paths, strict=True))


def test_an_id_that_fits_an_image_and_its_mask_is_refused(tmp_path):
    for name in ("001.bmp", "001.png"):
        write_image(tmp_path / name)
    (tmp_path / "list.csv").write_text("id\n1")
    with pytest.raises(dgtf.InputError, match=r"line 2: the id '1' fits both 001.bmp and 001.png.*\{id\}.bmp"):
        read_ids(tmp_path / "list.csv", tmp_path)
