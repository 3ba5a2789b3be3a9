import csv
import html
import json
import os
import re
import shutil
from contextlib import nullcontext

import numpy as np
import pytest
from matplotlib import colormaps
from playwright.sync_api import sync_playwright
from scipy.stats import binomtest

import dgtf
from dgtf import progress
from dgtf.evaluation import intervals
from dgtf.evaluation.outputs import Observer
from dgtf.experiments import charts
from dgtf.experiments.marks import Marks
from dgtf.experiments.summary import Summary
from dgtf.experiments.sweep import Sweep
from dgtf.runs import Run
from tests.helpers import CLASSES, TINY_VDN, tiny_recipe, write_domains

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def vdn_run(domains, tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "run"
    method = {"name": "vdn", "regularizer": "none", **TINY_VDN}
    settings = {
        "name": "<script>alert(1)</script>",
        "data.image_size": [16, 20],
        "data.resize": "pad",
        "method": method,
    }
    dgtf.train(tiny_recipe(domains, settings), out=out)
    return out


def text_of(page):
    """What a reader sees, with every section open."""
    body = page.read_text("utf-8").split("<body>")[1]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def rewrite(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_bytes()), **changes}))


def with_answers(source, path, wrong, groups=None):
    """A copy of a run that is right at its target on all but the images numbered `wrong`."""
    run = Run(shutil.copytree(source, path))
    classes, labels = np.unique(run.rows("target").labels, return_inverse=True)
    correct = ~np.isin(np.arange(len(labels)), wrong)
    with np.load(run.outputs_file) as stored:
        arrays = {**stored, "target.outputs.logits": 50 * np.eye(3, dtype=np.float32)[(labels + ~correct) % 3]}
    np.savez(run.outputs_file, **arrays)
    recall = {name: correct[labels == label].mean() for label, name in enumerate(classes)}
    scores = {"accuracy": correct.mean(), "balanced_accuracy": correct.mean()}
    domains = {**run.result["domains"], "red": {**run.result["domains"]["red"], **scores, "recall": recall}}
    rewrite(run.result_file, domains=domains, **{f"target_{name}": value for name, value in scores.items()})
    if groups is not None:
        rewrite(run.split_file, target=[[*row[:5], str(g)] for row, g in zip(run.split["target"], groups, strict=True)])
    return run.path


def sweep_of(source, path, wrong, groups=None):
    """`wrong` has each recipe's mistakes, which are the same for both of its seeds."""
    cells = [
        {"recipe": name, "target": "red", "seed": seed, "folder": f"{name}/{seed}"} for name in wrong for seed in (0, 1)
    ]
    for cell in cells:
        with_answers(source, path / cell["folder"], wrong[cell["recipe"]], groups)
    (path / "sweep.json").write_text(json.dumps({"format": 1, "baseline": "plain", "cells": cells}))
    return path


@pytest.mark.slow
def test_the_pages_fit_any_screen_with_no_errors_and_no_requests(vdn_run, finished_run, tmp_path):
    sweep = sweep_of(finished_run, tmp_path / "sweep", {"plain": range(12), "a_recipe_with_a_long_name" * 3: [0]})
    page_files = [dgtf.report(sweep), dgtf.report(vdn_run, full=True)]
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    problems, requests, widths = [], [], {}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET, env=dict(os.environ)).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        for page_file in page_files:
            page.goto(page_file.as_uri())
            widths |= dict(page.evaluate("[...document.images].map(image => [image.alt, image.naturalWidth])"))
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            for width in (1280, 760, 340):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
            assert page.locator("script").count() == 0
        assert page.inner_text("h1") == "<script>alert(1)</script>"
    assert (problems, requests) == ([], [each.as_uri() for each in page_files])
    assert {"Accuracy against coverage", "Embeddings", "Style swaps", "Failed swaps", "FGSM attack"} <= widths.keys()
    assert "Grad-CAM of red/<script>/0.png" in widths
    assert min(widths.values()) > 100


def test_the_answer_leads_then_the_worst_site_and_its_mistakes(finished_run, tmp_path, monkeypatch):
    run, tasks = with_answers(finished_run, tmp_path / "run", range(9, 24)), []
    monkeypatch.setattr(Observer, "__call__", lambda *_: pytest.fail("It ran the network over the images again."))
    token = progress.display.set(lambda title, total, done: tasks.append(title) or nullcontext(lambda count: None))
    text = text_of(dgtf.report(run))
    progress.display.reset(token)
    low, high = binomtest(21, 36).proportion_ci()
    in_order = [
        "Expect it to do worse at a new site: it scored 58.3% at red, against 100.0% on validation.",
        "It is surer than it should be.",
        "for shipping",
        f"red unseen 58.3% {100 * low:.1f} to {100 * high:.1f} 36 images",
        "blue source 100.0% 66.4 to 100.0 9 images",
        "=1+1 taken for bär 12 of 12 images",
        "<script> taken for =1+1 3 of 12 images",
        "These 36 images are shifted",
        "None was found among 108 source images.",
    ]
    places = [text.index(each) for each in in_order]
    assert places == sorted(places)
    assert "Reporting" in tasks


def test_groups_widen_the_interval_until_nothing_can_be_said(finished_run, tmp_path):
    groups = np.arange(36) // 9
    text = text_of(dgtf.report(with_answers(finished_run, tmp_path / "run", range(9), groups)))
    expected = intervals.accuracy(np.arange(36) >= 9, groups)
    assert f"red unseen 75.0% {100 * expected.low:.1f} to {100 * expected.high:.1f} 36 images in 4 groups" in text
    assert "too few images to tell" in text


def test_an_adapted_run_leads_with_its_origin_and_claims_nothing_of_unseen_sites(finished_run, tmp_path):
    run = Run(shutil.copytree(finished_run, tmp_path / "run"))
    summary = "Adapted from runs/erm to 128 images of red."
    rewrite(
        run.result_file,
        **dict.fromkeys(["target", "target_accuracy", "target_balanced_accuracy"]),
        domains={name: scores for name, scores in run.result["domains"].items() if name != "red"},
        adaptation={},
        findings=[{"kind": "adapted", "summary": summary, "details": []}],
    )
    rewrite(run.split_file, target=[])
    rewrite(run.history_file, records=[])
    with np.load(run.outputs_file) as stored:
        arrays = {name: each[:0] if name.startswith("target.") else each for name, each in stored.items()}
    np.savez(run.outputs_file, **arrays)
    page = dgtf.report(run.path)
    assert f'class="answer">{summary}</p>' in page.read_text("utf-8")
    assert not re.search("dgtf train|unseen|never saw|held up|left out", text_of(page))


@pytest.mark.parametrize(
    ("mended", "groups", "answer"),
    [
        (2, None, "No clear difference: new is 5.6 points above plain on unseen domains, but 36 images cannot"),
        (12, None, "Use new: it is 33.3 points above"),
        (12, np.arange(36) // 6, "but 6 groups of images cannot tell that from chance"),
    ],
)
def test_a_gain_in_every_seed_counts_only_if_the_images_support_it(finished_run, tmp_path, mended, groups, answer):
    sweep = sweep_of(finished_run, tmp_path, {"plain": range(12), "new": range(mended, 12)}, groups)
    summary = Summary(Sweep.open(sweep))
    assert summary.difference("new", "plain").interval[0] > 0
    assert answer in summary.verdict()[0]


def test_a_sweeps_page_calls_an_unsupported_difference_that(finished_run, tmp_path):
    text = text_of(dgtf.report(sweep_of(finished_run, tmp_path, {"plain": range(12), "new": range(2, 12)})))
    low, high = binomtest(26, 36).proportion_ci()
    assert f"new 2 seeds 72.2% {100 * low:.1f} to {100 * high:.1f} 36 images" in text
    assert "new No clear difference It could be the luck of the images +5.6" in text
    assert "The rest is about plain at its worst site, red, with seed 0." in text


def test_a_sweep_with_no_finished_run_still_has_a_page(tmp_path):
    cells = [{"recipe": "plain", "target": "red", "seed": 0, "folder": "plain/0"}]
    (tmp_path / "sweep.json").write_text(json.dumps({"format": 1, "baseline": "plain", "cells": cells}))
    assert "No answer yet" in text_of(dgtf.report(tmp_path))


def test_the_recalls_alone_give_the_same_intervals(finished_run, tmp_path):
    run = Run(with_answers(finished_run, tmp_path / "run", [1, 5, 6, 20]))
    for metric in ("accuracy", "balanced_accuracy"):
        counted, stored = (vars(read(run, "target").score(metric)) for read in (Marks.counted, Marks.stored))
        assert counted == pytest.approx(stored)


@pytest.mark.slow
def test_planted_labels_are_named_and_an_older_run_finds_its_groups(tmp_path):
    data = write_domains(tmp_path / "data", per_class=20)
    paths = sorted(path.relative_to(data).as_posix() for path in data.glob("*/*/*"))
    planted = {path for path in paths[::17] if not path.startswith("red")}
    with (data / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        write = csv.writer(file).writerow
        write(["path", "label", "domain", "group"])
        for number, path in enumerate(paths):
            domain, name, _ = path.split("/")
            write([path, CLASSES[CLASSES.index(name) - (path in planted)], domain, number // 2])
    run = Run(tmp_path / "run")
    dgtf.train(tiny_recipe(data / "labels.csv", {"train.steps": 150}), out=run.path)
    text = text_of(dgtf.report(run.path))
    table = re.findall(r"(\S+) \S+ (\S+) (training|validation)", text.split("Used for")[1])
    assert {(path, likelier) for path, likelier, _ in table} == {(path, path.split("/")[1]) for path in planted}
    assert {role for *_, role in table} == {"training", "validation"}
    assert "60 images in 30 groups" in text

    split = run.split
    older = {role: [row[:5] for row in split[role]] for role in ("train", "validation", "target")}
    rewrite(run.split_file, columns=split["columns"][:5], **older)
    run.outputs_file.unlink()
    assert text_of(dgtf.report(run.path)) == text


@pytest.mark.parametrize("is_older", [False, True])
def test_without_the_images_the_page_says_so_and_keeps_the_rest(finished_run, domains, tmp_path, is_older):
    run = with_answers(finished_run, tmp_path / "run", range(9))
    rewrite(run / "split.json", root=str(tmp_path / "gone"))
    if is_older:
        (run / "outputs.npz").unlink()
    text = text_of(dgtf.report(run))
    assert text.count("--data PATH") == 1
    assert "red unseen 75.0% 57.8 to 87.9 36 images" in text
    assert ("red/<script>/0.png" in text) != is_older
    assert dgtf.Figures(run, data=domains).confusion() is not None


def test_the_confusion_picture_shows_the_planted_mistakes(finished_run, tmp_path):
    picture = dgtf.Figures(with_answers(finished_run, tmp_path / "run", range(9))).confusion()
    shares = np.array([[0.25, 0.75, 0], [0, 1, 0], [0, 0, 1]])
    classes = sorted(CLASSES)
    np.testing.assert_array_equal(picture, charts.heatmap(shares, classes, classes, "predicted", "true"))
    pixels = np.asarray(picture.convert("RGB"), int).reshape(-1, 3)
    quarter, most, whole = (
        (np.abs(pixels - colormaps["Blues"](share, bytes=True)[:3]).max(axis=1) < 2).sum()
        for share in (0.25, 0.75, 1.0)
    )
    assert [most / quarter, whole / quarter] == pytest.approx([1, 2], rel=0.15)


def test_the_figures_follow_the_runs_answers(finished_run, tmp_path):
    figures, right = (
        dgtf.Figures(with_answers(finished_run, tmp_path / name, wrong)) for name, wrong in (("a", range(9)), ("b", []))
    )
    assert right.mistakes() is None
    red = np.asarray(figures.mistakes().convert("RGB"), int) @ [1, -1, 0] > 60  # The target's images are reddish.
    assert red.mean() > 0.1
    assert figures.accuracy() != right.accuracy()
    assert figures.curves() == right.curves()
    assert [figures.style_swaps(), figures.interpolations(), figures.failed_swaps(), figures.augmented()] == [None] * 4


@pytest.mark.slow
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
