"""Data as other tools export it: each gives its right rows, or a message that names the cause."""

import io
import os
import zipfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from dgtf.data.checks.inspection import name_findings, passed_over_findings
from dgtf.data.opening import open_data
from dgtf.data.pixels.decoding import encode
from dgtf.data.readers.manifest import read_site
from dgtf.data.readers.walking import list_images
from dgtf.errors import InputError
from dgtf.training.planning.provenance import as_first_listed
from tests.data.test_formats import dicom
from tests.helpers import command

PHOTO = encode(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8))
MASK = encode(np.pad(np.full((6, 6), 255, np.uint8), 9))


def tree(root, *names, **contents):
    for name, content in {**dict.fromkeys(names, PHOTO), **contents}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def rows(path):
    index = open_data(str(path))
    return sorted(zip(index.domains, index.labels, index.splits, strict=True))


def passed_over(path):
    return {os.path.relpath(file, path): kind for file, kind in open_data(str(path)).passed_over.items()}


@pytest.mark.parametrize("pattern", ["data/{}-00000-of-00001.parquet", "{}/0000.parquet", "leaves_{}.parquet"])
def test_a_parquet_files_name_gives_its_split(tmp_path, pattern):
    for split in ("train", "validation", "test"):
        (file := tmp_path / pattern.format(split)).parent.mkdir(exist_ok=True)
        pyarrow.parquet.write_table(pyarrow.table({"image": [PHOTO], "label": [split[:2]], "domain": ["a"]}), file)
    assert rows(tmp_path) == [("a", "te", "test"), ("a", "tr", "train"), ("a", "va", "val")]


@pytest.mark.parametrize(
    "table",
    [
        "filename, rust, scab\n1.jpg, 1, 0\n2.jpg, 0, 1\n3.jpg, 0, 0\n",
        "\ufeffT;;\r\n\r\nrust;;scab;File name;\r\n1;;0;1.jpg;\r\n0;;1;2.jpg",
    ],
)
def test_a_one_hot_table_labels_the_images_beside_it(tmp_path, table):
    for split in ("train", "valid"):
        tree(tmp_path / "a" / split, "1.jpg", "2.jpg", "3.jpg", **{"_classes.csv": table})
    expected = [("a", name, split) for name in ("rust", "scab") for split in ("train", "val")]
    assert rows(tmp_path) == rows(tmp_path / "a") == expected
    assert passed_over(tmp_path) == {f"a/{split}/3.jpg": "images in no class" for split in ("train", "valid")}
    (tmp_path / "a/train/_classes.csv").write_text("filename,rust,scab\n1.jpg,1,1")
    with pytest.raises(InputError, match="one label an image"):
        rows(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        "a/train/cat/1.png a/train/dog/1.png a/val/1.png",
        "a/train/cat/1.png a/train/dog/1.png a/val/images/1.png",
        "train/cat/1.png train/dog/1.png val/1.png",
        "a/train/1.png a/valid/1.png a/test/1.png",
        "a/train/images/1.png a/valid/images/1.png",
        "a/val/1.png a/test/1.png",
    ],
)
def test_a_split_without_classes_is_named(tmp_path, names):
    with pytest.raises(InputError, match="is a split, but its images are in no class's folder"):
        rows(tree(tmp_path, *names.split()))


def test_a_test_set_without_labels_is_passed_over_and_an_empty_class_hides_nothing(tmp_path):
    tree(tmp_path / "one", "train/cat/1.png", "train/dog/1.png", "test/1.png")
    assert rows(tmp_path / "one") == [("one", "cat", "train"), ("one", "dog", "train")]
    assert passed_over(tmp_path / "one") == {"test/1.png": "images in no class"}
    assert rows(tree(tmp_path / "two", "cat/1.png", "dog/.keep")) == [("two", "cat", "")]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("1.jpg", "1_mask.png"),
        ("b (1).png", "b (1)_mask_2.png"),
        ("images/1.jpg", "Masks/1.png"),
        ("1.png", "gt/1_gt.png"),
    ],
)
def test_masks_are_left_out_and_counted_but_a_photo_of_that_name_is_kept(tmp_path, image, mask):
    tree(tmp_path, f"a/cat/{image}", "a/dog/1.png", **{f"a/cat/{mask}": MASK})
    assert (len(rows(tmp_path)), passed_over(tmp_path)) == (2, {f"a/cat/{mask}": "segmentation masks"})
    assert len(rows(tree(tmp_path, f"a/cat/{mask}"))) == 3


def manifest(root, labels):
    lines = [f'{number}.png,"{label}",a' for number, label in enumerate(labels)]
    names = [f"{number}.png" for number in range(len(labels))]
    return tree(root, *names, **{"m.csv": "\n".join(["path,label,domain", *lines])}) / "m.csv"


def test_what_stands_for_no_label_is_no_class(tmp_path):
    index = open_data(str(manifest(tmp_path, ["Na", "none", "NA", "NaN", "n/a", "NULL", "_unlabeled"])))
    assert (index.labels.tolist(), len(index.passed_over)) == (["Na", "none"], 5)


@pytest.mark.parametrize(
    ("labels", "refusal"),
    [
        (["0", "1", "-1.0"], "unclear_label"),
        (["0", "1", "-999"], "unclear_label"),
        (["cat", "dog", "test"], "unclear_label"),
        (["cat", "dog", "Val"], "unclear_label"),
        (["control", "test"], None),
        (["bus", "car", "train"], None),
        (["-1", "1"], None),
        (["-2", "-1", "0"], None),
        (["rust", "scab", "rust|scab"], "several_labels"),
        (["rust", "scab", "scab; rust"], "several_labels"),
        (["rust", "['rust', 'scab']"], "several_labels"),
        (["rust", "scab", "mildew", "rust scab", "scab mildew"], "several_labels"),
        (["cat, tabby", "baseball", "bat", "baseball bat"], None),
    ],
)
def test_labels_that_may_be_no_class_stop_training(tmp_path, labels, refusal):
    found = name_findings(open_data(str(manifest(tmp_path, labels))))
    assert [each.kind for each in found if each.stops_training] == ([refusal] if refusal else [])


def test_a_sites_sheet_may_have_blank_labels_and_dgtfs_own_guard_before_one(tmp_path):
    tree(tmp_path, "1.png", **{"new.csv": "path,label\n1.png,\n2.png,'=1+1\n3.png\n1.png,cat\n4.png,NA"})
    index = read_site(tmp_path / "new.csv")
    assert (index.labels.tolist(), index.domain_names) == (["cat", "=1+1", "", ""], ["new"])


@pytest.mark.parametrize(
    "written", ["/data/upload/3/a b.jpg", "/data/local-files/?d=3/a%20b.jpg", "s3://bucket/3/a b.jpg", "C:\\x\\a b.jpg"]
)
def test_a_servers_path_is_found_by_its_tail(tmp_path, written):
    description = '[[source]]\npath = "export.csv"\ndomain = "north"\nimages = "media/3"'
    tree(tmp_path, "media/3/a b.jpg", **{"export.csv": f"id,image,label\n7,{written},rust", "sites.toml": description})
    assert open_data(str(tmp_path / "sites.toml")).files == [tmp_path / "media/3/a b.jpg"]


def test_a_zips_names_are_utf8_even_without_its_flag(tmp_path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in ("a/beschXXdigt/1.png", "b/grün/1.png", "c/grYn/1.png"):
            archive.writestr(name, b"")
    content = buffer.getvalue().replace(b"XX", "ä".encode()).replace(b"grYn", "grün".encode("cp437"))
    assert [row[1] for row in rows(tree(tmp_path, **{"a.zip": content}) / "a.zip")] == ["beschädigt", "grün", "grün"]


def test_a_file_without_an_extension_is_known_by_its_content_and_every_other_is_counted(tmp_path):
    scan, report = dicom(np.zeros((4, 4), np.uint8)), bytes(128) + b"DICM"
    others = {
        "SR01": report,
        "README": "BMW parts",
        "1.json": "{}",
        "1.dng": encode(np.zeros((4, 4), np.uint8), "TIFF"),
    }
    images, left = list_images(tree(tmp_path, "download", **{"IM01": scan, "1.2.840.113": scan, **others}))
    assert (images, set(left)) == (["1.2.840.113", "IM01", "download"], {str(tmp_path / name) for name in others})
    assert [each.summary for each in passed_over_findings(left)] == ["Files passed over: 4 (not images: 4)."]


def test_images_that_a_folders_lists_leave_out_are_counted(tmp_path):
    tree(tmp_path, "a/cat/1.png", "a/cat/2.png", "a/dog/1.png", **{"a.txt": "a/cat/1.png 0\na/dog/1.png 1"})
    assert passed_over(tmp_path) == {"a/cat/2.png": "images in no list"}
    assert not passed_over(tmp_path / "a.txt")


def test_a_check_inside_the_data_does_not_take_its_own_sheet_or_a_run_for_data(tmp_path):
    tree(tmp_path, "cat/1.png", "dog/1.png", "runs/a/swaps.png", "runs/a/split.json", "runs/a/recipe.toml")
    for _ in range(2):
        command("data", "check", tmp_path, "--out", tmp_path / "sheet.png")
    assert Image.open(tmp_path / "sheet.png").width > 100
    assert list_images(tmp_path).images == open_data(str(tmp_path)).paths.tolist() == ["cat/1.png", "dog/1.png"]


def test_folders_past_the_limit_are_refused(tmp_path):
    name = "a/" * 120 + "1.png"
    with zipfile.ZipFile(tmp_path / "deep.zip", "w") as archive:
        archive.writestr("a/" * 1200 + "1.png", PHOTO)
    for place in (tree(tmp_path / "deep", name), tmp_path / "deep.zip"):
        with pytest.raises(InputError, match="more than 100 deep"):
            open_data(str(place))


def test_an_old_run_goes_on_with_the_files_that_it_took_for_data(tmp_path):
    index = open_data(str(tree(tmp_path, "a/cat/1.png", "a/NA/1.png", "a/cat/2", **{"a/cat/1_mask.png": MASK})))
    then = ["a/NA/1.png", "a/cat/1.png", "a/cat/1_mask.png"]
    split = {"train": [[path, path.split("/")[1], "a", 0] for path in then]}
    assert (index.paths.tolist(), as_first_listed(index, split).paths.tolist()) == (["a/cat/1.png", "a/cat/2"], then)
