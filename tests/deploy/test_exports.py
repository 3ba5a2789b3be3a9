import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from flatbuffers.table import Table
from tensorflow_serving.apis import prediction_log_pb2

import dgtf
from dgtf.data.known.quickstart import quickstart_folder
from dgtf.data.opening import open_data
from dgtf.data.pixels.decoding import decode
from dgtf.deploy import exporting
from dgtf.deploy.answers import Answers
from dgtf.deploy.card import model_card
from dgtf.deploy.checking import Checker
from dgtf.deploy.models import SavedModel
from dgtf.evaluation.calibration import evidence_from
from dgtf.evaluation.outputs import Observer
from dgtf.evaluation.stored import run_thresholds
from dgtf.runs import Run
from tests.deploy.stand_in import StandIn
from tests.helpers import CLASSES, write_awkward_images

IN_A_BARE_SESSION = """
import json, sys
sys.modules["dgtf"] = sys.modules["keras"] = None
import tensorflow.compat.v1 as tf
if sys.platform == "linux":  # As TF Serving does.
    import ctypes, tensorflow
    library = ctypes.CDLL(tensorflow.__file__.replace("__init__.py", "libtensorflow_cc.so.2"))
    library._ZN10tensorflow21DisableXlaCompilationEv()
with tf.Session(graph=tf.Graph()) as session:
    signature = tf.saved_model.load(session, ["serve"], sys.argv[1]).signature_def["serving_default"]
    feed = {signature.inputs["image_bytes"].name: [open(path, "rb").read() for path in sys.argv[2:]]}
    print(json.dumps(session.run(signature.outputs["probabilities"].name, feed).tolist()))
"""


def probabilities(model, images):
    return np.array([list(answer.probabilities.values()) for answer in dgtf.predict(model, images)])


def in_a_bare_session(folder, paths):
    command = [sys.executable, "-c", IN_A_BARE_SESSION, folder, *paths]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def assert_has_metadata(path):
    """Follows the fields of TFLite's metadata_schema.fbs, by number, as MediaPipe does."""
    model = flatbuffer_utils.read_model(str(path))
    (data,) = (bytes(model.buffers[entry.buffer].data) for entry in model.metadata if entry.name == b"TFLITE_METADATA")

    def find(*fields):
        """A negative number is a list, whose first item is taken."""
        table = Table(data, int.from_bytes(data[:4], "little"))
        for field in fields[:-1]:
            at = table.Offset(4 + 2 * abs(field))
            table = Table(data, table.Indirect(table.Vector(at) if field < 0 else table.Pos + at))
        return table, table.Offset(4 + 2 * fields[-1])

    mean, deviation = (np.frombuffer(data, "<f4", 1, Table.Vector(*find(-3, -2, -4, 1, field))) for field in (0, 1))
    assert (data[4:8], mean, deviation) == (b"M001", 0, 1)
    table, at = find(-3, -3, -6, 0)
    with zipfile.ZipFile(path) as archive:
        assert archive.read(table.String(table.Pos + at).decode()).decode().splitlines() == sorted(CLASSES)


@pytest.mark.slow
def test_the_savedmodel_runs_in_a_session_without_dgtf_or_keras(finished_run, domains):
    paths = sorted(domains.glob("red/*/[01].*"))
    found = in_a_bare_session(finished_run / "savedmodel/1", paths)
    np.testing.assert_allclose(found, probabilities(finished_run, paths), atol=1e-6)


def test_the_savedmodel_runs_through_the_c_api(finished_run, domains):
    if "DGTF_LIBTENSORFLOW" not in os.environ:
        pytest.skip("DGTF_LIBTENSORFLOW does not name a libtensorflow.so")
    folder, paths = finished_run / "savedmodel/1", sorted(domains.glob("red/*/[01].*"))
    signature = StandIn(folder).signatures["serving_default"]
    names = signature.inputs["image_bytes"].name, signature.outputs["probabilities"].name
    command = [sys.executable, Path(__file__).with_name("c_api.py"), os.environ["DGTF_LIBTENSORFLOW"], folder, *names]
    found = json.loads(subprocess.run([*command, *paths], stdout=subprocess.PIPE, check=True).stdout)
    # Another build of TensorFlow may round a resized pixel the other way.
    np.testing.assert_allclose(found, probabilities(finished_run, paths).ravel(), atol=1e-4)


def test_both_signatures_and_the_warm_up_requests_run(finished_run, domains):
    server, path = StandIn(finished_run / "savedmodel/1"), domains / "red/bär/1.jpg"
    from_bytes, from_pixels = (
        server.run("", {"image_bytes": [path.read_bytes()]}),
        server.run("pixels", {"images": [decode(path)]}),
    )
    assert from_bytes["label"][0].decode() == next(dgtf.predict(finished_run, path)).label
    np.testing.assert_array_equal(from_bytes["probabilities"], from_pixels["probabilities"])
    records = tf.data.TFRecordDataset(str(finished_run / "savedmodel/1/assets.extra/tf_serving_warmup_requests"))
    requests = [prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request for record in records]
    for request in requests:
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        signature = request.model_spec.signature_name
        more = {"familiarity", "abstain"} if signature.startswith("assess") else set()
        assert server.run(signature, inputs).keys() == {"label", "probabilities", *more}
    assert len(requests) == 4


def test_every_form_of_image_gets_the_same_answer_and_the_model_decodes_png_and_jpeg_itself(finished_run, tmp_path):
    paths = sorted(write_awkward_images(tmp_path))
    expected = probabilities(finished_run, paths)
    np.testing.assert_allclose(probabilities(finished_run / "savedmodel", paths), expected, atol=1e-6)
    served = SavedModel(finished_run / "savedmodel/1")
    for path, row in zip(paths, expected, strict=True):
        if path.suffix.lower() in (".png", ".jpg"):
            np.testing.assert_allclose(
                served.answer([path.read_bytes()]).probabilities[0], row, atol=1e-6, err_msg=path
            )
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be JPEG or PNG"):
        served.answer([(tmp_path / "palette.bmp").read_bytes()])


def test_evaluation_gives_the_measured_scores_with_the_temperature_built_in(finished_run, domains):
    result = Run(finished_run).result
    assert result["temperature"] != 1
    for model in (finished_run / "classifier.keras", finished_run / "savedmodel"):
        scores = dgtf.evaluate(model, domains, target="red")
        assert scores["accuracy"] == result["target_accuracy"]
        assert scores["calibration_error"] == pytest.approx(result["target_calibration_error"], abs=1e-5)


@pytest.mark.parametrize(("quantize", "tolerance"), [(None, 1e-5), ("float16", 1e-2), ("int8", 0.1)])
def test_tflite_gives_the_keras_models_answers(finished_run, domains, tmp_path, quantize, tolerance):
    exported = dgtf.export(finished_run, tmp_path, format="tflite", quantize=quantize)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "MODEL_CARD.md",
        "classifier.json",
        "classifier.tflite",
        "labels.txt",
    ]
    np.testing.assert_allclose(
        probabilities(exported.path, domains / "blue"), probabilities(finished_run, domains / "blue"), atol=tolerance
    )
    interpreter = Interpreter(str(exported.path))
    if quantize == "int8":
        assert interpreter.get_input_details()[0]["quantization"] == (1, 0)
        assert np.float32 not in {tensor["dtype"] for tensor in interpreter.get_tensor_details()}
    assert_has_metadata(exported.path)
    card = (tmp_path / "MODEL_CARD.md").read_text("utf-8")
    assert r"| \<script\> | 100.0% |" in card
    assert str(domains.parent) not in card


@pytest.mark.parametrize(("weights", "shown"), [("/home/me/private/net", "net"), ("hf://me/net", "hf://me/net")])
def test_a_card_names_the_weights_but_not_their_folder(finished_run, weights, shown):
    run, check = Run(finished_run), {"form": "", "abstention": "", "images": 1}
    check |= dict.fromkeys(["agreement", "accuracy", "keras_accuracy"], 1)
    card = model_card(run.result, {**run.recipe, "model": {"backbone": "resnet18", "weights": weights}}, check)
    assert f'weights = "{shown}"' in card


def test_int8_calibration_recovers_from_an_extreme_image(finished_run, tmp_path, monkeypatch):
    write, sizes = exporting.write_tflite, []

    def with_an_outlier_in_the_whole_set(classifier, path, quantize, images=()):
        sizes.append(len(images))
        write(classifier, path, quantize, [*images, 1000.0 * images[0]] if len(sizes) == 2 else images)

    monkeypatch.setattr(exporting, "write_tflite", with_an_outlier_in_the_whole_set)
    done = dgtf.export(finished_run, tmp_path, format="tflite", quantize="int8")
    assert (done.agreement, done.form) == (1, "TFLite, int8 with uint8 input and output")
    assert sizes[1] > sizes[2]


def test_int8_keeps_float_activations_if_no_calibration_holds(finished_run, domains, tmp_path, monkeypatch, caplog):
    def with_outliers(classifier, path, quantize, images=(), write=exporting.write_tflite):
        write(classifier, path, quantize, [1e4 * image for image in images])

    monkeypatch.setattr(exporting, "_CALIBRATIONS", [(0, 64)])
    monkeypatch.setattr(exporting, "write_tflite", with_outliers)
    done = dgtf.export(finished_run, tmp_path, format="tflite", quantize="int8")
    assert "only the weights are stored as integers" in caplog.text
    assert done.form == "TFLite, int8 with float32 input and output"
    found, expected = (probabilities(model, domains / "blue") for model in (done.path, finished_run))
    np.testing.assert_allclose(found, expected, atol=0.02)


def published(run, middle):
    """A publisher for a network with these layers in it, whose weights are random."""
    layers = [keras.layers.Rescaling(1 / 64, -1), keras.layers.Conv2D(64, 4, 4, name="patches"), *middle]
    model = keras.Sequential([keras.Input((16, 20, 3)), *layers, keras.layers.Flatten(), keras.layers.Dense(3)])
    classifier = dgtf.Classifier.from_model(model, ["patches"], class_names=sorted(CLASSES))
    point = run_thresholds(run).at(0.9)
    return exporting.Publisher(classifier, run.result, run.recipe, run.rows("validation"), point)


def test_a_transformer_in_int8_is_not_calibrated(finished_run, tmp_path):
    run, middle = Run(finished_run), [keras.layers.LayerNormalization(), keras.layers.Dense(64, "gelu")]
    done = published(run, middle).tflite(tmp_path, "int8", run.rows("train", tmp_path / "unread"))
    assert done.form == "TFLite, int8 with float32 input and output"
    tensors = Interpreter(str(done.path)).get_tensor_details()
    assert [64, 64] in [tensor["shape"].tolist() for tensor in tensors if tensor["dtype"] == np.int8]


def test_a_hopeless_export_is_refused_after_one_batch(domains):
    class Fixed:
        class_names, read = sorted(CLASSES), staticmethod(decode)

        def __init__(self, label):
            self.row, self.asked = np.eye(3)[label], 0

        def answer(self, images):
            self.asked += len(images)
            return Answers(np.tile(self.row, (len(images), 1)))

    original, exported, rows = Fixed(0), Fixed(1), open_data(str(domains))
    assert not Checker(original, rows).compare(exported, "int8").passes("int8")
    assert (original.asked, exported.asked) == (32, 32)
    assert len(Checker(original, rows).compare(Fixed(0), "int8")) == len(rows) == 144


@pytest.mark.slow
def test_grouped_convolutions_are_exported_without_xla_or_not_at_all(finished_run, domains, tmp_path, monkeypatch):
    run = Run(finished_run)
    publisher = published(run, [keras.layers.Conv2D(8, 3, groups=4, activation="relu")])
    reference = evidence_from(publisher.classifier, Observer(publisher.classifier), open_data(str(domains))).reference
    folder, paths = publisher.savedmodel(tmp_path, reference).path, sorted(domains.glob("red/*/[01].*"))
    assert b"_XlaMustCompile" not in (folder / "saved_model.pb").read_bytes()
    np.testing.assert_allclose(in_a_bare_session(folder, paths), probabilities(publisher.classifier, paths), atol=1e-5)
    monkeypatch.setattr("dgtf.deploy.savedmodel._free_of_xla", lambda folder: None)
    with pytest.raises(dgtf.RunError, match="needs XLA"):
        publisher.savedmodel(tmp_path, reference)


def test_a_quantized_export_that_changes_labels_is_refused_though_accuracy_holds(finished_run, tmp_path, monkeypatch):
    class Unsure:
        """Nearly a tie between two classes. The export tips one image in eight the other way."""

        class_names, read = sorted(CLASSES), staticmethod(decode)

        def __init__(self, source):
            self.is_export = isinstance(source, Path)

        def answer(self, images):
            tipped = self.is_export & (np.arange(len(images)) % 8 == 0)
            return Answers(np.where(tipped[:, None], [0.499, 0.501, 0], [0.501, 0.499, 0]))

    monkeypatch.setattr(exporting, "KerasModel", Unsure)
    monkeypatch.setattr(exporting, "LiteModel", Unsure)
    monkeypatch.setattr(exporting, "write_tflite", lambda classifier, path, *_: path.touch())
    with pytest.raises(dgtf.RunError, match="14.8% of the labels changed, and 0.0% of the probability moved"):
        dgtf.export(finished_run, tmp_path, format="tflite", quantize="int8")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("part", ["saved_model.pb", "variables/variables.index", "variables/variables.data-*"])
@pytest.mark.parametrize("kept", [None, 0, 0.5])
def test_a_half_copied_savedmodel_gets_one_message(finished_run, domains, tmp_path, part, kept):
    (file,) = shutil.copytree(finished_run / "savedmodel/1", tmp_path / "1").glob(part)
    if kept is None:
        file.unlink()
    else:
        os.truncate(file, int(kept * file.stat().st_size))
    with pytest.raises(dgtf.InputError, match="not a whole SavedModel.*Copy all of it again"):
        dgtf.predict(tmp_path, domains / "red")


@pytest.mark.slow
def test_a_version_appears_whole_and_only_if_it_passes_its_check(finished_run, tmp_path, monkeypatch):
    shutil.copytree(finished_run / "savedmodel/1", tmp_path / "7")
    assert dgtf.export(finished_run, tmp_path).path == tmp_path / "8"
    write = exporting.write_savedmodel

    def write_another_model(classifier, folder, *rest):
        assert not folder.name.isdecimal()
        other = Run(finished_run).load_classifier()
        other.set_weights([-weight for weight in other.get_weights()])
        write(other, folder, *rest)

    monkeypatch.setattr(exporting, "write_savedmodel", write_another_model)
    with pytest.raises(dgtf.RunError, match="not published"):
        dgtf.export(finished_run, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir() if path.is_dir()) == ["7", "8"]


SHIPPED = Path(__file__).parents[2] / "savedmodels/quickstart"


def test_the_shipped_model_has_todays_signatures_and_the_score_on_its_card(finished_run):
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*") if path.is_file()) < 2e6
    shipped, new = (SavedModel(base / "1").graph.signature_def for base in (SHIPPED, finished_run / "savedmodel"))
    assert {name: set(each.outputs) for name, each in shipped.items()} == {
        n: set(each.outputs) for n, each in new.items()
    }
    accuracy = dgtf.evaluate(SHIPPED, quickstart_folder(), target="photo")["accuracy"]
    assert accuracy > 0.8
    assert f"{accuracy:.1%}" in (SHIPPED / "1/assets.extra/MODEL_CARD.md").read_text("utf-8")
