import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import dgtf
from dgtf.sites.images import read_labels
from tests.experiments.test_report import QUIET
from tests.helpers import CLASSES, command
from tests.sites.making import fill_in, recompressed, rows_of


def labels_in(sheet):
    rows = read_labels(sheet).labelled
    return dict(zip(rows.files, rows.labels, strict=True))


def test_no_copy_and_nothing_of_the_runs_own_is_picked(finished_run, domains, negatives, tmp_path):
    site = shutil.copytree(negatives / "bär", tmp_path / "site")
    for path in sorted(site.iterdir())[:5]:
        shutil.copy(path, site / f"again_{path.name}")
        recompressed(path, site / f"{path.stem}.jpg")
    shutil.copy(domains / "blue/bär/0.png", site / "own.png")
    (site / "broken.png").write_text("not an image")
    done = dgtf.label(finished_run, site, out=tmp_path / "batch")
    assert sorted(path.stem.removeprefix("again_") for path in done["picked"]) == sorted(map(str, range(20)))
    header, *rows = rows_of(done["sheet"])
    assert (header, rows[:20]) == (["path", "label"], [[str(path), ""] for path in done["picked"]])
    assert sorted(path for path, _ in rows) == sorted(map(str, site.iterdir()))


def test_a_second_round_goes_on_from_the_first_and_loses_nothing(finished_run, negatives, tmp_path):
    sheet, again = tmp_path / "labels.csv", ("label", finished_run, negatives, "--count", 10, "--out", tmp_path)
    assert command(*again) == 0
    first = sheet.read_bytes()
    assert (command(*again), sheet.read_bytes()) == (0, first)
    fill_in(sheet, 10)
    filled, labels = sheet.read_bytes(), labels_in(sheet)
    assert command(*again) == 0
    assert (labels_in(sheet), (tmp_path / "labels.round1.csv").read_bytes()) == (labels, filled)
    assert [bool(label) for _, label in rows_of(sheet)[1:]] == [False] * 10 + [True] * 10 + [False] * 40
    elsewhere = dgtf.label(finished_run, tmp_path / "labels.round1.csv", count=10, out=tmp_path / "next")
    assert rows_of(elsewhere["sheet"]) == rows_of(sheet)


def test_groups_go_into_the_sheet(finished_run, negatives, tmp_path):
    listed = {str(path): f"patient{path.stem}" for path in negatives.glob("*/*")}
    (tmp_path / "site.csv").write_text("\n".join(map(";".join, [("File", "Group"), *listed.items()])), "utf-8")
    header, *rows = rows_of(dgtf.label(finished_run, tmp_path / "site.csv", out=tmp_path / "batch")["sheet"])
    assert (header, {path: group for path, _, group in rows}) == (["path", "label", "group"], listed)


def test_what_is_not_a_round_of_this_site_is_not_replaced(finished_run, domains, negatives, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/labels.csv").write_text("path,label\n")
    dgtf.label(finished_run, negatives, count=1, out=tmp_path / "batch")
    for options, cause in [
        ({"out": tmp_path / "own"}, "holds other files"),
        ({"out": tmp_path / "batch"}, "lists other images"),
        ({"out": tmp_path / "new", "count": 0}, "from 1 to"),
        ({"out": tmp_path / "new"}, "No image is left"),
    ]:
        with pytest.raises(dgtf.InputError, match=cause):
            dgtf.label(finished_run, domains / "blue", **options)
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_the_page_takes_keys_survives_a_reload_and_saves_the_sheet(finished_run, negatives, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    site = shutil.copytree(negatives, tmp_path / '<b>a, "site"</script>')
    done, problems, requests = dgtf.label(finished_run, site, count=6, out=tmp_path / "batch"), [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET, env=dict(os.environ)).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(done["page"].as_uri())
        assert page.evaluate("[picture.naturalWidth, picture.height > 500]") == [27, True]
        assert page.locator("[aria-pressed=true]").count() == 0
        for key in ("1", "1", "ArrowLeft", "2", "ArrowRight", "+"):
            page.keyboard.press(key)
        page.keyboard.type('-1, "odd"\n')
        page.reload()
        assert (page.inner_text("#count"), page.inner_text("#caption")) == ("3 of 6 labelled", "Image 5 of 6")
        page.keyboard.press("4")
        page.get_by_role("button", name="bär").click()
        assert page.inner_text("#outcome") == "5 labelled, 1 skipped."
        for width in (1280, 340):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.click("#skipped")
        assert page.inner_text("#caption") == "Image 3 of 6"
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(saved := tmp_path / "Downloads/labels.csv")
    assert (problems, set(requests)) == ([], {done["page"].as_uri()})
    first, second, _ = sorted(CLASSES)
    wanted = zip(done["picked"], [first, second, "", '-1, "odd"', '-1, "odd"', "bär"], strict=True)
    assert labels_in(saved) == {path: label for path, label in wanted if label}
    assert [row[0] for row in rows_of(saved)] == [row[0] for row in rows_of(done["sheet"])]
    assert not any(label.startswith(("=", "-")) for _, label in rows_of(saved))
