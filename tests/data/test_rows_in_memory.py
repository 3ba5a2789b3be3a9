from pathlib import Path

import numpy as np
import pyarrow
import pytest

import dgtf
from dgtf.data.opening import open_data
from dgtf.data.readers.memory import address_of
from dgtf.training.planning.request import requested_recipe


def rows_of(root):
    index = open_data(str(root))
    columns = zip(index.paths, index.labels, index.domains, strict=True)
    return [{"File": f"{root.name}/{path}", "Class": label, "site": site, "age": 3} for path, label, site in columns]


def as_columns(rows):
    return {title: [row[title] for row in rows] for title in rows[0]}


@pytest.mark.parametrize("form", [list, iter, as_columns, pyarrow.Table.from_pylist])
def test_rows_are_the_data_that_their_folder_is(domains, monkeypatch, form):
    monkeypatch.chdir(domains.parent)
    recipe = requested_recipe("custom_erm", data=form(rows_of(domains)))
    monkeypatch.chdir("/")
    found, expected = open_data(recipe.data.path), open_data(str(domains))
    assert found.files == expected.files
    assert (list(found.labels), list(found.domains)) == (list(expected.labels), list(expected.domains))


def test_the_functions_take_rows(finished_run, domains, monkeypatch, tmp_path):
    monkeypatch.chdir(domains.parent)
    rows = rows_of(domains)
    assert dgtf.check_data(rows)["counts"] == dgtf.check_data(domains)["counts"]
    red = [{"path": Path(row["File"]), "label": row["Class"]} for row in rows if row["site"] == "red"]
    assert dgtf.evaluate(finished_run, red)["score"] == dgtf.evaluate(finished_run, domains, target="red")["score"]
    red[0]["label"], red[1]["label"] = None, np.nan
    result = dgtf.adapt(finished_run, red, labelled=True, out=tmp_path / "site")
    assert result["adaptation"]["images"] == len(red) - 2


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([], "or rows such as"),
        ([("a.png", "cat")], "or rows such as"),
        (7, "or rows such as"),
        ([{"label": "cat"}], "has no column 'path'"),
        ([{"image": np.zeros((8, 8))}], "Save the images as files"),
        ({"path": ["a.png"], "label": []}, "differ in length"),
    ],
)
def test_what_is_no_table_of_files_gets_one_message(data, cause):
    with pytest.raises(dgtf.InputError, match=cause):
        address_of(data)
