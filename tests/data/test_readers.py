import io
import json
import tarfile
import zipfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from dgtf import InputError
from dgtf.data import protocol
from dgtf.data.opening import open_data
from dgtf.data.pixels.decoding import decode, encode
from dgtf.recipe.loading import load_recipe
from tests.helpers import write_image


def tree(root, *paths):
    for path in paths:
        write_image(root / path)
    return root


def rows(address, dataset="own"):
    index = open_data(str(address), dataset)
    assert all(path.is_file() for path in index.files)
    return sorted(zip(index.domains, index.labels, index.splits, strict=True))


def sides(address, recipe):
    settings = load_recipe(recipe).data
    index = open_data(str(address), settings.dataset)
    sources = protocol.select_sources(index, settings)
    target = protocol.test_rows(index, *protocol.find_targets(index, settings))
    return [(part.domain_names, len(part)) for part in (sources.train, sources.validation, target)]


@pytest.mark.parametrize("layout", ["{domain}/{split}/{label}", "{split}/{domain}/{label}"])
def test_splits_may_lie_above_or_below_the_domain(tmp_path, layout):
    cells = [(d, c, s) for d in ("a", "b") for c in ("cat", "train") for s in ("Train", "valid")]
    tree(tmp_path, *(layout.format(domain=d, label=c, split=s) + "/1.png" for d, c, s in cells))
    assert rows(tmp_path) == [(d, c, {"Train": "train", "valid": "val"}[s]) for d, c, s in cells]


def test_strays_are_ignored_and_names_may_be_in_any_case_or_script(tmp_path):
    tree(tmp_path, "病院/train/ü.JPG", "病院/dog/deep/er.Tiff", "b/dog/1.webp", "b/dog/._1.png", "__MACOSX/b/dog/1.png")
    for stray in (".DS_Store", "README.txt", "b/dog/Thumbs.db", "b/dog/notes.txt"):
        (tmp_path / stray).write_text("hello")
    (tmp_path / "b/dog/loop").symlink_to(tmp_path / "b/dog")
    assert rows(tmp_path) == [("b", "dog", ""), ("病院", "dog", ""), ("病院", "train", "")]


def test_an_image_outside_any_class_is_counted(tmp_path):
    assert rows(tree(tmp_path, "a/cat/1.png", "a/loose.png")) == [("a", "cat", "")]
    assert open_data(str(tmp_path)).passed_over == {str(tmp_path / "a/loose.png"): "images in no class"}


def test_a_wrapper_folder_does_not_turn_domains_into_classes(tmp_path):
    assert rows(tree(tmp_path, "export/a/cat/1.png", "export/b/cat/1.png")) == [("a", "cat", ""), ("b", "cat", "")]


def test_a_folder_of_classes_is_one_domain(tmp_path):
    assert rows(tree(tmp_path / "site", "cat/1.png", "dog/1.png")) == [("site", "cat", ""), ("site", "dog", "")]


@pytest.mark.parametrize(
    "text",
    [
        "path,label,domain,split\nx/1.png,cat,a,train\nx/2.png,dog,b,val\n",
        "\ufeffMy images;;;\r\n;;;\r\nDomain;File Name;LABEL;Split;\r\n"
        "a;x\\1.png;cat;Train;\r\n;;;;\r\nb;./x/2.png;dog;VAL;\r\n",
        'path\tlabel\tdomain\tsplit\tnotes\n\n"x/1.png"\t cat \ta\ttrain\t"a, b"\nx/2.png\tdog\tb\tvalidation\n',
        "sep=,\npath, label, domain, split\nx/1.png, cat, a, train\nx/2.png, dog, b, val\nx/2.png, dog, b, val",
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, text):
    (tree(tmp_path, "x/1.png", "x/2.png") / "list.CSV").write_bytes(text.encode())
    assert rows(tmp_path / "list.CSV") == [("a", "cat", "train"), ("b", "dog", "val")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,label\n1.png,cat", "no column 'domain'"),
        (b"1.png,cat,a", "no header"),
        (b"path,label,domain\n1.png,cat,a", "relative to the manifest's folder"),
        (b"path,label,domain\n1.png,#N/A,a", "line 2 has '#N/A'"),
        (b"path,label,domain\n1.png,,a", "line 2 has no label"),
        (b"path,label,domain\n1,2.png,cat,a", "line 2 has more cells"),
        (b"path,label,domain\n1.png,cat,a\n1.png,dog,a", "line 3 lists 1.png again"),
        (b"path,label,domain,split\n1.png,cat,a,trian", "Did you mean 'train'"),
        ("path,label,domain\n1.png,bär,a".encode("cp1252"), "not UTF-8"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_data(str(tmp_path / "list.csv"))


def test_a_spreadsheets_spellings_of_one_name_agree(tmp_path):
    text = "path,label,domain,group\n1.png,sea\xa0lion,3,17\n2.png,sea lion,3.0,1.7e+01\n3.png,0.5,3,007"
    (tree(tmp_path, "1.png") / "list.csv").write_text(text, "utf-8")
    index = open_data(str(tmp_path / "list.csv"))
    assert list(index.labels) == ["sea lion", "sea lion", "0.5"]
    assert (index.domain_names, list(index.groups)) == (["3"], ["17", "17", "007"])


def test_lists_survive_dead_prefixes_other_spellings_and_their_own_numbering(tmp_path):
    tree(
        tmp_path,
        "Real World/Drill/1.jpg",
        "Real World/Exit_Sign/a b.jpg",
        "sketch/Drill/1.jpg",
        "sketch/Exit_Sign/1.jpg",
    )
    lines = "/data/old/images/Real_World/Exit_Sign/a b.jpg 0\r\n\r\n/data/old/images/Real_World/Drill/1.jpg 7\r\n"
    (tmp_path / "office_Real_World.txt").write_text(lines)
    (tmp_path / "mini_Sketch_train.txt").write_text("data/net/sketch/Drill/1.jpg 1\ndata/net/sketch/Exit_Sign/1.jpg 2")
    assert rows(tmp_path) == [
        *[("Real_World", "Drill", ""), ("Real_World", "Exit_Sign", "")],
        *[("sketch", "Drill", "train"), ("sketch", "Exit_Sign", "train")],
    ]


def test_a_missing_domain_never_borrows_anothers_images(tmp_path):
    tree(tmp_path, "a/train/cat/1.png", "a/train/dog/1.png")
    for domain in "ab":
        (tmp_path / f"{domain}.txt").write_text(f"old/{domain}/train/cat/1.png 0\nold/{domain}/train/dog/1.png 1")
    with pytest.raises(InputError, match="None of the images that .*b.txt"):
        open_data(str(tmp_path))


def test_lists_without_class_folders_use_their_numbers_and_their_names(tmp_path):
    tree(tmp_path, *(f"img/{number}.png" for number in range(4)))
    (tmp_path / "north.txt").write_text("img/0.png 1\nimg/1.png 2\n")
    (tmp_path / "south.txt").write_text("img/2.png 2\nimg/3.png 2\n")
    assert rows(tmp_path) == [("north", "1", ""), ("north", "2", ""), ("south", "2", ""), ("south", "2", "")]


def test_parquet_takes_hugging_faces_class_names(tmp_path):
    pixels = np.full((4, 4, 3), 9, np.uint8)
    table = pyarrow.table(
        {"image": [{"bytes": encode(pixels), "path": None}] * 2, "domain": ["a", "b"], "label": [1, 0]}
    )
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["dog", "cat"]}}}})}
    pyarrow.parquet.write_table(table.replace_schema_metadata(metadata), tmp_path / "set.parquet")
    assert rows(tmp_path) == rows(tmp_path / "set.parquet") == [("a", "cat", ""), ("b", "dog", "")]
    np.testing.assert_array_equal(decode(open_data(str(tmp_path)).files[0]), pixels)


def test_an_archive_cannot_write_outside_its_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DGTF_CACHE", str(tmp_path / "cache"))
    image = encode(np.zeros((4, 4, 3), np.uint8))
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for name in ("set/a/cat/1.png", "set/b/cat/1.png", "../../../escaped.png"):
            archive.writestr(name, image)
    assert rows(tmp_path / "set.zip") == [("a", "cat", ""), ("b", "cat", "")]
    with tarfile.open(tmp_path / "set.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("../../../escaped.png"), io.BytesIO())
    with pytest.raises(InputError, match="outside"):
        open_data(str(tmp_path / "set.tar.gz"))
    assert not (tmp_path / "escaped.png").exists()


PACS = ["art_painting", "cartoon", "photo", "sketch"]


@pytest.mark.parametrize("wrapper", ["PACS", "kfold"])
def test_pacs_without_lists_is_split_by_dgtf(tmp_path, wrapper):
    tree(tmp_path, *(f"{wrapper}/{d}/{c}/{n}.png" for d in PACS for c in "xy" for n in range(3)), "other/a/x/1.png")
    assert sides(tmp_path, "pacs_erm") == [(PACS[:3], 12), (PACS[:3], 6), (["sketch"], 6)]


def test_real_pacs_follows_its_official_lists(real_data):
    assert sides(real_data / "pacs", "pacs_erm") == [(PACS[:3], 5446), (PACS[:3], 616), (["sketch"], 3929)]
    assert sides(real_data / "digits4", "digits4_erm")[2] == (["mnist_m"], 6000)


def test_digits_dg_tests_on_the_targets_train_and_val(tmp_path):
    domains = ["mnist", "mnist_m", "svhn", "syn"]
    tree(tmp_path, *(f"digits_dg/{d}/{s}/{c}/1.jpg" for d in domains for s in ("train", "val") for c in "01"))
    assert [count for _, count in sides(tmp_path, "digits_dg_erm")] == [6, 6, 4]


@pytest.mark.parametrize(
    "layout",
    [
        "OfficeHomeDataset_10072016/{}|Art,Clipart,Product,Real World",
        "office_home/{}|Art,Clipart,Product,RealWorld",
        "office_home_dg/{}/train|art,clipart,product,real_world",
    ],
)
def test_office_home_has_one_set_of_domain_names(tmp_path, layout):
    pattern, names = layout.split("|")
    tree(tmp_path, *(f"{pattern.format(name)}/{label}/1.jpg" for name in names.split(",") for label in "xy"))
    assert open_data(str(tmp_path)).domain_names == ["art", "clipart", "product", "real_world"]


def test_mini_domainnet_takes_only_what_splits_mini_lists(tmp_path):
    domains, root = ["clipart", "painting", "real", "sketch"], tmp_path / "domainnet"
    tree(root, *(f"{d}/{c}/{n}.jpg" for d in domains for c in ("axe", "train", "zebra") for n in range(3)))
    (root / "splits_mini").mkdir()
    for domain in domains:
        for split, numbers in (("train", (0, 1)), ("test", (2,))):
            lines = [f"{domain}/{label}/{n}.jpg {at}\n" for at, label in enumerate(("axe", "train")) for n in numbers]
            (root / "splits_mini" / f"{domain}_{split}.txt").write_text("".join(lines))
    assert sides(tmp_path, "mini_domainnet_erm") == [(domains[:3], 12), (domains[:3], 6), (["sketch"], 2)]


def test_camelyon17_validates_on_a_hospital_that_is_neither_source_nor_target(tmp_path):
    lines = [",patient,node,x_coord,y_coord,tumor,slide,center,split"]
    for center in range(5):
        for x, (tumor, split) in enumerate([(0, 0), (1, 0), (1, 1)]):
            lines.append(f"0,00{center},4,{x},9,{tumor},0,{center},{split}")
            tree(
                tmp_path,
                f"camelyon17_v1.0/patches/patient_00{center}_node_4/patch_patient_00{center}_node_4_x_{x}_y_9.png",
            )
    (tmp_path / "camelyon17_v1.0/metadata.csv").write_text("\n".join(lines))
    assert len(rows(tmp_path)) == 15
    assert sides(tmp_path, "camelyon17_erm") == [
        *[(["hospital_0", "hospital_3", "hospital_4"], 6), (["hospital_1"], 3), (["hospital_2"], 3)]
    ]
