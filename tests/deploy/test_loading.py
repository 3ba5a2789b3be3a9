import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import dgtf
from dgtf.deploy.exporting import Publisher
from dgtf.deploy.models import SavedModel
from dgtf.evaluation.stored import run_reference, run_thresholds
from dgtf.runs import Run
from dgtf.settings.scale import Scale
from tests.deploy.stand_in import StandIn
from tests.helpers import write_image


def probabilities(answers):
    return np.array([list(answer.probabilities.values()) for answer in answers])


@pytest.mark.parametrize("part", ["", "savedmodel"])
def test_an_image_in_memory_gets_its_files_answer(finished_run, domains, part):
    paths, model = sorted(domains.glob("red/*/[01].*")), dgtf.load(finished_run / part)
    expected = list(dgtf.predict(finished_run / part, paths, abstain=True))
    assert list(model.predict(paths, abstain=True)) == expected
    arrays = [np.asarray(Image.open(path)) for path in paths]
    for images in (map(Image.open, paths), [path.read_bytes() for path in paths], arrays, np.stack(arrays)):
        assert list(model.predict(images, abstain=True)) == [replace(each, path=None) for each in expected]
    for lone in (Image.open(paths[0]), paths[0].read_bytes(), arrays[0], str(paths[0]), [Image.open(paths[0])] * 9):
        np.testing.assert_allclose(
            np.abs(probabilities(model.predict(lone)) - probabilities(expected[:1])), 0, atol=1e-6
        )


@pytest.mark.parametrize("part", ["", "savedmodel"])
def test_a_gpu_may_round_products_in_training_but_not_in_predicting(finished_run, part, monkeypatch):
    model, settings, rounds = dgtf.load(finished_run / part), [], tf.config.experimental
    monkeypatch.setattr(rounds, "enable_tensor_float_32_execution", settings.append)
    list(model.predict(np.zeros((9, 9), np.uint8)))
    assert set(zip(settings[::2], settings[1::2], strict=True)) == {(False, True)}


def test_what_is_no_image_is_named_and_the_rest_are_predicted(finished_run):
    model, grey = dgtf.load(finished_run), np.zeros((9, 9), np.uint8)
    answers = list(model.predict([b"text", grey, grey / 255, np.zeros((3, 9, 9), np.uint8)]))
    assert [answer.label is None for answer in answers] == [True, False, True, True]
    assert ("float64" in answers[2].error, "shape" in answers[3].error) == (True, True)
    for wrong in (None, [7], np.zeros(3)):
        with pytest.raises(dgtf.InputError, match="An image is a path, bytes"):
            model.predict(wrong)


def test_files_that_are_passed_over_are_counted(finished_run, tmp_path, caplog):
    write_image(tmp_path / "a.png")
    (tmp_path / "notes.txt").write_text("x")
    assert len(list(dgtf.predict(finished_run, tmp_path))) == 1
    assert "Files passed over: 1" in caplog.text


def test_a_folder_with_two_forms_of_a_model_is_not_guessed_at(finished_run, tmp_path):
    shutil.copytree(finished_run / "savedmodel/1", tmp_path / "1")
    (tmp_path / "classifier.tflite").touch()
    with pytest.raises(dgtf.InputError, match="both a SavedModel and a TFLite file"):
        dgtf.load(tmp_path)


@pytest.mark.slow
def test_every_export_reads_deep_images_by_the_models_scale(finished_run, domains, tmp_path, caplog):
    run, plain = Run(finished_run), domains / "red/bär/0.png"
    classifier, deep = run.load_classifier(), tmp_path / "deep.png"
    classifier.scale = Scale(((1000, 3560),), fill=0.9)
    grey = np.asarray(Image.open(plain).convert("L"))
    write_image(deep, 1000 + 10 * grey.astype(np.uint16))
    publisher = Publisher(classifier, run.result, run.recipe, run.rows("validation"), run_thresholds(run).at(0.9))
    saved = publisher.savedmodel(tmp_path / "saved", run_reference(run)).path
    lite = publisher.tflite(tmp_path / "lite", None, run.rows("train")).path
    expected = probabilities(dgtf.predict(classifier, grey))
    np.testing.assert_allclose(SavedModel(saved).answer([deep.read_bytes()]).probabilities, expected, atol=1e-5)
    with StandIn(saved).listening() as (rest, grpc):
        for model in (saved, lite, f"http://127.0.0.1:{rest}/v1/models/shapes", f"grpc://127.0.0.1:{grpc}/shapes"):
            np.testing.assert_allclose(probabilities(dgtf.predict(model, deep)), expected, atol=1e-5)
    assert "do not fit" not in caplog.text
    dgtf.predict(lite, write_image(deep, 257 * grey.astype(np.uint16)))
    assert "do not fit the model's range" in caplog.text


def test_an_image_that_must_be_converted_for_a_savedmodel_is_sent_at_the_models_size(finished_run):
    sent = SavedModel(finished_run / "savedmodel/1").read(np.zeros((300, 400, 3), np.uint8))
    assert Image.open(io.BytesIO(sent)).size == (20, 16)
