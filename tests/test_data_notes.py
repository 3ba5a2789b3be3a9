"""What a reader had to say about the data goes wherever the findings go."""

import json
import shutil

import pytest

import dgtf
from dgtf.deploy.card import model_card
from dgtf.runs import Run

NOTE = "The data is not PACS as published: its domains are <b>"
FINDING = {"kind": "imbalance", "summary": "One class is rare", "details": []}


@pytest.fixture(params=[[], [FINDING]], ids=["alone", "with a finding"])
def noted_run(request, finished_run, tmp_path):
    path = shutil.copytree(finished_run, tmp_path / "run")
    (path / "result.json").write_text(json.dumps({**Run(path).result, "data_notes": [NOTE], "findings": request.param}))
    return Run(path)


def test_the_report_has_them_under_its_findings(noted_run):
    page = dgtf.report(noted_run.path).read_text("utf-8")
    findings = page.split("<h2>Findings</h2>")[1].split("</section>")[0]
    assert NOTE.replace("<b>", "&lt;b&gt;") in findings
    assert (FINDING["summary"] in findings) == bool(noted_run.result["findings"])
    assert page.count("not PACS") == 1


def test_the_card_has_them_among_its_limits(noted_run):
    check = {
        "images": 1,
        "agreement": 1.0,
        "accuracy": 1.0,
        "keras_accuracy": 1.0,
        "form": "SavedModel",
        "abstention": "",
    }
    card = model_card(noted_run.result, noted_run.recipe, check)
    limits = card.split("## Limits")[1].split("## Recipe")[0]
    assert "\n- The data is not PACS as published" in limits
    assert (FINDING["summary"] in limits) == bool(noted_run.result["findings"])
    assert card.count("not PACS") == 1
    assert " <b>" not in card
