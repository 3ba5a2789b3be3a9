import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dgtf
from dgtf.data.pixels.decoding import decode
from dgtf.deploy.prediction import read_in_batches
from dgtf.evaluation.stored import run_evidence
from dgtf.runs import Run
from tests.deploy.stand_in import StandIn
from tests.helpers import command


def column(predictions, name):
    return [getattr(each, name) for each in predictions]


@pytest.fixture(scope="module")
def assessed(finished_run, domains):
    return list(dgtf.predict(finished_run, [domains / "blue", domains / "red"], abstain=True))


def test_the_command_says_what_differs_and_goes_past_an_unreadable_image(finished_run, domains, tmp_path, capsys):
    site = shutil.copytree(domains / "red", tmp_path / "site")
    (site / "broken.png").write_text("not an image")
    assert command("shift", finished_run, site, "--out", tmp_path / "a.json", "--sheet", tmp_path / "a.png") == 1
    found, printed = json.loads((tmp_path / "a.json").read_text("utf-8")), capsys.readouterr()
    assert (found["format"], found["shifted"], found["images"]) == (1, True, 36)
    assert "They are warmer in colour than any source's" in printed.out
    assert found["least_familiar"][0]["path"] in printed.out
    assert list(found["unreadable"]) == [str(site / "broken.png")]
    assert found["measures"]["longer side"] == {"images": 27, "sources": {"blue": 27, "green": 27, "grey": 27}}
    assert Image.open(tmp_path / "a.png").height > 200


def test_a_savedmodel_alone_finds_what_its_run_does(finished_run, domains, tmp_path):
    export = shutil.copytree(finished_run / "savedmodel", tmp_path / "export")
    found, expected = dgtf.shift(export, domains / "red"), run_evidence(Run(finished_run)).shifts()["red"]
    assert found.distance == pytest.approx(expected.distance, rel=1e-3)
    assert found.differences == expected.differences
    assert not any(dgtf.shift(export, domains / name).shifted for name in ("blue", "green", "grey"))


def test_a_lone_classifier_needs_images_of_its_sources(finished_run, domains):
    classifier = Run(finished_run).load_classifier()
    with pytest.raises(dgtf.InputError, match="does not hold what its sources look like.*--data"):
        dgtf.shift(classifier, domains / "red")
    assert not dgtf.shift(classifier, domains / "red", data=domains).shifted
    assert next(dgtf.predict(classifier, domains / "red")).familiarity is None


def test_what_cannot_be_judged_gets_one_message(finished_run, domains):
    with pytest.raises(dgtf.InputError, match="or more.*there is 1"):
        dgtf.shift(finished_run, domains / "red/bär/0.png")
    with pytest.raises(dgtf.InputError, match="Give the SavedModel's folder"):
        dgtf.shift("grpc://127.0.0.1:8500/shapes", domains / "red")


def test_repeated_copies_count_once(finished_run, domains, tmp_path):
    for number in range(32):
        shutil.copy(domains / f"grey/bär/{number % 4 * 2}.png", tmp_path / f"{number}.png")
    found = dgtf.shift(finished_run, tmp_path)
    assert (found.images, found.shifted) == (4, False)


def test_predict_gives_the_stored_familiarity_and_abstains_where_the_run_would(finished_run, assessed):
    evidence, red = run_evidence(Run(finished_run)), assessed[36:]
    assert column(red, "path") == evidence.target.rows.files
    np.testing.assert_allclose(column(red, "familiarity"), evidence.target.familiarity, rtol=1e-3)
    withheld = (
        evidence.validation.thresholds().at(0.95).withholds(evidence.target.probabilities, evidence.target.familiarity)
    )
    assert [each.label is None for each in red] == withheld.tolist()
    assert 0 < column(assessed, "label").count(None) < len(assessed)


@pytest.mark.parametrize(("site", "is_told"), [("red", True), ("blue", False)])
def test_a_shifted_site_is_told_that_the_threshold_does_not_hold(finished_run, domains, caplog, site, is_told):
    dgtf.predict(finished_run, domains / site, abstain=0.9)
    assert ("it does not hold here" in caplog.text) == is_told


def test_exports_carry_the_threshold_that_was_asked_for(finished_run, domains, tmp_path):
    dgtf.export(finished_run, tmp_path, format="tflite", abstain=0.9)
    threshold = json.loads((tmp_path / "classifier.json").read_bytes())["operating_point"]["threshold"]
    validation = run_evidence(Run(finished_run)).validation
    assert threshold == pytest.approx(validation.probabilities.max(axis=1).min(), abs=1e-4)  # It gets them all right.
    found = list(dgtf.predict(tmp_path, domains / "red", abstain=True))
    assert [each.label is None for each in found] == [each.confidence < threshold for each in found]
    with pytest.raises(dgtf.InputError, match="carries the threshold for 90.0%"):
        dgtf.predict(tmp_path, domains / "red", abstain=0.8)


def test_the_export_and_its_server_assess_alike_and_an_older_one_still_predicts(finished_run, assessed):
    paths, server = column(assessed, "path"), StandIn(finished_run / "savedmodel/1")
    from_pixels = server.run("assess_pixels", {"images": [decode(paths[0])]})
    assert from_pixels["familiarity"] == pytest.approx([assessed[0].familiarity], abs=1e-3)
    with server.listening() as (rest, grpc):
        addresses = f"http://127.0.0.1:{rest}/v1/models/shapes", f"grpc://127.0.0.1:{grpc}/shapes"
        for model in (finished_run / "savedmodel", *addresses):
            found = list(dgtf.predict(model, paths, abstain=True))
            np.testing.assert_allclose(column(found, "familiarity"), column(assessed, "familiarity"), atol=1e-3)
            assert column(found, "label") == column(assessed, "label")
        del server.signatures["assess"], server.signatures["description"]
        for address in addresses:
            answer = next(dgtf.predict(address, paths[0]))
            assert (answer.confidence, answer.familiarity) == (pytest.approx(assessed[0].confidence), None)
            with pytest.raises(dgtf.InputError, match="older SavedModels"):
                dgtf.predict(address, paths[0], abstain=True)


def test_the_csv_leaves_the_label_empty(finished_run, domains, assessed, tmp_path, capsys):
    assert command("predict", finished_run, domains / "red", "--abstain", "--out", tmp_path / "out.csv") == 0
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    withheld = [each.label is None for each in assessed[36:]]
    assert [row["label"] == "" for row in rows] == withheld
    assert all(0 <= float(row["familiarity"]) < float(row["confidence"]) for row in rows)
    assert f"Answered {36 - sum(withheld)} of 36" in capsys.readouterr().err


def test_an_older_run_predicts_without_its_images_and_assesses_with_them(finished_run, domains, assessed, tmp_path):
    run = Run(shutil.copytree(finished_run, tmp_path / "older", ignore=shutil.ignore_patterns("*.npz", "savedmodel")))
    run.split_file.write_text(json.dumps({**run.split, "root": str(tmp_path / "gone")}))
    assert next(dgtf.predict(run.path, assessed[0].path)).familiarity is None
    with pytest.raises(dgtf.InputError, match="--data PATH"):
        dgtf.predict(run.path, assessed[0].path, abstain=True)
    answer = next(dgtf.predict(run.path, assessed[0].path, data=domains))
    assert answer.familiarity == pytest.approx(assessed[0].familiarity, abs=1e-3)


def test_the_next_batch_is_read_while_one_is_worked_on():
    class Reader:
        @staticmethod
        def read(path):
            asked.append(path)

    asked, paths = [], [Path(str(number)) for number in range(100)]
    batches = read_in_batches(Reader, paths, "")
    assert next(batches).paths == paths[:32]
    batches.close()  # It waits for the reads that have been asked for.
    assert set(asked) == set(paths[:64])
