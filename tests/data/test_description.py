import json
import shutil

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import dgtf
from dgtf.data.opening import open_data
from dgtf.data.pixels.decoding import encode
from tests.data.test_readers import rows, tree
from tests.helpers import tiny_recipe, write_domains

SITES = """
[classes]
rename = { band = "neutrophil" }
drop = ["debris"]

[[source]]
path = "north"

[[source]]
path = 'south\\cells.csv'
domain = "South lab"
images = "south/Set 1/{id}.bmp"
columns = { path = "cell no", label = "code", group = "patient" }
rename = { 1 = "band", 2 = "lymphocyte" }
drop = [5]

[[source]]
path = "west.csv"
domain = "west"
images = "west"
rename = { 1 = "lymphocyte", 2 = "neutrophil" }
"""


@pytest.fixture
def sites(tmp_path):
    root = tree(tmp_path / "sites", *(f"north/{name}/1.png" for name in ("neutrophil", "Band", "debris")))
    tree(
        root, *(f"south/Set 1/00{n}.{kind}" for n in (1, 2, 3) for kind in ("bmp", "png")), "west/x/7.jpg", "west/8.png"
    )
    (root / "south/cells.csv").write_text("Cell No;Code;Patient\n1;1;1\n2;2.0;2\n3;5;2\n")
    (root / "west.csv").write_text("id,label,group\n7,1,1\n8,2,\n")
    (root / "sites.toml").write_text(SITES)
    return root / "sites.toml"


def test_sources_of_different_kinds_become_one_index(sites):
    index = open_data(str(sites))
    assert list(zip(index.paths, index.labels, index.domains, index.groups, strict=True)) == [
        ("north/Band/1.png", "neutrophil", "north", ""),
        ("north/neutrophil/1.png", "neutrophil", "north", ""),
        ("south/Set 1/001.bmp", "neutrophil", "South lab", "southlab/1"),
        ("south/Set 1/002.bmp", "lymphocyte", "South lab", "southlab/2"),
        ("west/8.png", "neutrophil", "west", ""),
        ("west/x/7.jpg", "lymphocyte", "west", "west/1"),
    ]
    assert index[:1].class_mapping == {
        "all": {"band": "neutrophil", "debris": None},
        "domains": {
            "South lab": {"1": "band", "2": "lymphocyte", "5": None},
            "west": {"1": "lymphocyte", "2": "neutrophil"},
        },
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["debris"]', '["debri"]', "no class 'debri'.*Did you mean 'debris'"),
        ('"South lab"', '" "', "source 2: domain: ' ' should be a name"),
        ("[5]", "[2]", "source 2: '2' is both renamed and dropped"),
        ('"code"', '"kode"', "source 2: .*no column 'kode'.*Did you mean 'Code'"),
        ("{ path =", "{ id =", "ids is given as 'path'"),
        ("/{id}.bmp", "", "fits both 001.bmp and 001.png"),
        ('images = "west"', "", "source 3: None of the images.*`images`"),
        ('domain = "west"', "", "source 3: .*no column 'domain'"),
        ('domain = "west"', 'domian = "west"', "source 3: unknown key 'domian'. Did you mean 'domain'"),
        ('"north"', '"nord"', "source 1: .*nord does not exist"),
        ('"north"', '"sites.toml"', "is a description too"),
        ('"north"', '"north"\nimages = "west"', "no manifest"),
        ('"north"', '"north"\n[[source]]\npath = "north"', "Sources 1 and 2 both hold"),
        ("'south\\cells.csv'", '"south\\cells.csv"', "backslashes in single"),
        ("[classes]", "format = 2\n[classes]", "Upgrade dgtf"),
        ("[[source]]", "[[sources]]", "lists no sources"),
        pytest.param("[5]", "[" * 5000, "nested too deeply|not TOML", id="deep"),
    ],
)
def test_a_mistake_is_named(sites, old, new, message):
    sites.write_text(SITES.replace(old, new))
    with pytest.raises(dgtf.InputError, match=message):
        open_data(str(sites))


def test_domain_makes_one_domain_of_classes_with_folders_inside_but_not_of_several_domains(tmp_path):
    tree(tmp_path, "one/cat/ann/1.png", "one/dog/bob/1.png", *(f"two/{d}/{c}/1.png" for d in "ab" for c in "xy"))
    for name in ("one", "two"):
        (tmp_path / f"{name}.toml").write_text(f'[[source]]\npath = "{name}"\ndomain = 3')
    assert rows(tmp_path / "one.toml") == [("3", "cat", ""), ("3", "dog", "")]
    with pytest.raises(dgtf.InputError, match="several domains: a, b"):
        rows(tmp_path / "two.toml")


def test_unpacked_sources_have_the_same_paths_and_so_the_same_split_in_any_cache(tmp_path, monkeypatch):
    shutil.make_archive(tmp_path / "a", "zip", tree(tmp_path / "a", "cat/1.png", "dog/1.png"))
    table = pyarrow.table({"scan": [encode(np.zeros((4, 4, 3), np.uint8))], "kind": ["cat"]})
    pyarrow.parquet.write_table(table, tmp_path / "b.parquet")
    (tmp_path / "sites.toml").write_text(
        'source = [{path = "a.zip", domain = "a"}, {path = "b.parquet", domain = "b", columns = {label = "kind"}}]'
    )
    for cache in ("here", "there"):
        monkeypatch.setenv("DGTF_CACHE", str(tmp_path / cache))
        assert rows(tmp_path / "sites.toml") == [("a", "cat", ""), ("a", "dog", ""), ("b", "cat", "")]
        paths = open_data(str(tmp_path / "sites.toml")).paths
        assert list(paths) == ["source1/cat/1.png", "source1/dog/1.png", "source2/0000/0000000"]


@pytest.mark.slow
def test_the_run_records_the_mapping_and_evaluate_applies_it_once(tmp_path):
    root, run = write_domains(tmp_path / "data", ("blue", "green", "red"), 6), tmp_path / "run"
    (tmp_path / "sites.toml").write_text(
        '[[source]]\npath = "data"\nrename = {"bär" = "<script>", "<script>" = "bär"}\n[classes]\ndrop = "=1+1"',
        "utf-8",
    )
    result = dgtf.train(tiny_recipe(tmp_path / "sites.toml", {"train.steps": 60}), out=run)
    assert result["classes"] == ["<script>", "bär"]
    assert json.loads((run / "result.json").read_bytes())["class_mapping"]["all"] == {"=1+1": None}
    for model, data in [(run, root), (run, tmp_path / "sites.toml"), (run / "savedmodel", root / "blue")]:
        scores = dgtf.evaluate(model, data, target="blue")
        assert (scores["images"], scores["accuracy"], scores["unknown_classes"]) == (12, 1, {})
