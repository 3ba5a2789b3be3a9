import json
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import dgtf
from dgtf.runs import Run
from tests.helpers import TINY_VDN, tiny_recipe

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def vdn_run(domains, tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "run"
    method = {"name": "vdn", "networks": "guided", "regularizer": "none", **TINY_VDN}
    settings = {
        "name": "<script>alert(1)</script>",
        "data.image_size": [16, 20],
        "data.resize": "pad",
        "method": method,
    }
    dgtf.train(tiny_recipe(domains, settings), out=out)
    return out


def test_the_page_draws_every_picture_with_no_errors_and_no_requests(vdn_run):
    page_file = dgtf.report(vdn_run)
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    problems, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET, env=dict(os.environ)).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(page_file.as_uri())
        widths = dict(page.evaluate("[...document.images].map(image => [image.alt, image.naturalWidth])"))
        title, scripts = page.inner_text("h1"), page.locator("script").count()
    assert (problems, requests) == ([], [page_file.as_uri()])
    assert {"Training", "Confusion", "Embeddings", "Style swaps", "Failed swaps", "FGSM attack"} <= widths.keys()
    assert min(widths.values()) > 100
    assert (title, scripts) == ("<script>alert(1)</script>", 0)


def test_without_the_images_the_page_says_so_and_keeps_the_rest(finished_run, domains, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    split = json.loads((run / "split.json").read_bytes())
    (run / "split.json").write_text(json.dumps({**split, "root": str(tmp_path / "gone")}))
    page = dgtf.report(run).read_text("utf-8")
    assert "--data PATH" in page
    assert page.count("<img") == 2
    assert dgtf.Figures(run, data=domains).confusion().width > 100
    assert dgtf.Figures(run, data=domains).style_swaps() is None


def test_a_vdn_export_has_the_operators_and_size_of_an_erm_export(vdn_run, finished_run):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    def content(run):
        graph = SavedModel.FromString((run / "savedmodel/1/saved_model.pb").read_bytes()).meta_graphs[0].graph_def
        operators = sorted(node.op for function in graph.library.function for node in function.node_def)
        return (
            operators,
            Run(run).load_classifier().count_params(),
            next(run.glob("savedmodel/1/variables/*.data-*")).stat().st_size,
        )

    (vdn_operators, vdn_count, vdn_size), (erm_operators, erm_count, erm_size) = content(vdn_run), content(finished_run)
    assert (vdn_operators, vdn_count) == (erm_operators, erm_count)
    assert vdn_size == pytest.approx(erm_size, rel=0.02)
