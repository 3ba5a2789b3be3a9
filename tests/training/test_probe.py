import shutil

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import dgtf
from dgtf.data.batches import Examples
from dgtf.data.opening import open_data
from dgtf.evaluation.outputs import Observer, Outputs
from dgtf.networks.precision import dtype_policy, float32_copy
from dgtf.recipe.loading import load_recipe
from dgtf.runs import Run
from dgtf.training.building.embeddings import CachedObserver, close_calls
from dgtf.training.building.probing import last_layer, weights_as_in_batches
from tests.helpers import CLASSES, command, tiny_classifier

SMALL = {"model.backbone": "convnet", "model.width": 16, "data.image_size": 32, "train.precision": "float32"}


@pytest.fixture
def embedded(tmp_path, monkeypatch):
    """How many images the network has been run on, from an empty cache."""
    monkeypatch.setenv("DGTF_CACHE", str(tmp_path / "cache"))
    counts, of_pixels = [], Observer.of_pixels
    monkeypatch.setattr(
        Observer, "of_pixels", lambda self, images: counts.append(len(images)) or of_pixels(self, images)
    )
    return counts


def cached(classifier):
    return CachedObserver(classifier, last_layer(classifier)[0])


def test_the_cache_answers_as_the_network_does_and_follows_pixels_and_weights(domains, tmp_path, embedded):
    classifier = tiny_classifier()
    examples, moved = (
        Examples.load(open_data(str(root)), list(CLASSES), (12, 12), "stretch")
        for root in (domains, shutil.copytree(domains, tmp_path / "moved"))
    )
    cached(classifier)(examples)
    twin = tiny_classifier()
    twin.set_weights([*classifier.get_weights()[:-1], np.arange(3.0)])
    for name, found in vars(cached(twin)(moved)).items():
        np.testing.assert_allclose(found, getattr(Observer(twin)(moved), name), atol=1e-4)
    assert sum(embedded) == len(examples)
    assert len(cached(twin)(moved[np.arange(0)])) == 0

    twin.weights[0].assign_add(np.full(twin.weights[0].shape, 1e-3))
    for other in (twin, copy := tiny_classifier(activation="tanh")):
        copy.set_weights(classifier.get_weights())
        embedded.clear()
        cached(other)(examples)
        assert sum(embedded) == len(examples)


def test_domains_and_their_classes_weigh_as_they_do_in_batches():
    domains, labels = np.array(list("aaaabb")), np.array([0, 0, 0, 1, 1, 1])
    np.testing.assert_allclose(weights_as_in_batches(domains, labels, balance_classes=False), [0.75] * 4 + [1.5] * 2)
    np.testing.assert_allclose(weights_as_in_batches(domains, labels, balance_classes=True), [0.5] * 3 + [1.5] * 3)


def test_a_probe_is_logistic_regression_and_an_ordinary_run(domains, tmp_path, embedded):
    for target in ("red", "none"):
        dgtf.train("custom_probe", data=domains, target=target, out=tmp_path / target, overrides=SMALL)
    assert sum(embedded) == len(open_data(str(domains)))

    run = Run(tmp_path / "red")
    classifier = run.load_classifier()
    train, target = (Examples.for_classifier(run.rows(role), classifier) for role in ("train", "target"))
    seen, unseen = (Observer(classifier)(each) for each in (train, target))
    centre, spread = seen.embedding.mean(axis=0), np.sqrt(seen.embedding.var(axis=0).sum())
    fitted = LogisticRegression(C=10).fit((seen.embedding - centre) / spread, train.labels)
    np.testing.assert_allclose(unseen.logits, fitted.decision_function((unseen.embedding - centre) / spread), atol=0.05)
    assert run.result["target_accuracy"] == dgtf.evaluate(run.path / "savedmodel", domains, target="red")["accuracy"]
    assert "with a fitted last layer" in dgtf.report(run.path).read_text("utf-8")
    assert dgtf.train(run.recipe_file, out=run.path, resume=True) == run.result


def test_a_call_is_close_by_its_distance_to_the_boundary_whatever_the_scales():
    angles = np.array([0.019, 0.021, -0.019, -0.5])
    embedding = np.stack([np.cos(angles), np.sin(angles)], axis=1) * [[1], [5], [100], [1]]
    for scale in (0.01, 30):
        kernel = scale * np.array([[0, -1, 0], [1, 0, -1]])
        assert close_calls(Outputs(embedding @ kernel, embedding, None, None), kernel).tolist() == [0, 2]


def test_in_bfloat16_the_labels_are_those_of_float32_even_on_a_boundary(domains, embedded):
    with dtype_policy("mixed_bfloat16"):
        classifier = tiny_classifier()
    examples = Examples.load(open_data(str(domains)), list(CLASSES), (12, 12), "stretch")
    last, exact = last_layer(classifier)[0], Observer(float32_copy(classifier))(examples).embedding
    # The direction in which the images differ least, so that rounding decides many of them.
    direction = np.linalg.svd(exact - exact.mean(axis=0))[2][np.linalg.matrix_rank(exact, 1e-3) - 2]
    kernel = np.outer(direction, [1, -1, 0])
    bias = -exact.mean(axis=0) @ kernel - [0, 0, 9]
    last.set_weights([kernel, bias])
    served = (exact @ kernel + bias).argmax(axis=1)
    assert ((cached(classifier).embedding(examples) @ kernel + bias).argmax(axis=1) != served).any()
    np.testing.assert_array_equal(cached(classifier)(examples).logits.argmax(axis=1), served)
    embedded.clear()
    cached(classifier)(examples)
    assert not embedded


def test_a_probe_in_bfloat16_reports_the_score_of_its_export(domains, tmp_path):
    overrides = SMALL | {"train.precision": "mixed_bfloat16"}
    result = dgtf.train("custom_probe", data=domains, target="red", out=tmp_path / "run", overrides=overrides)
    served = dgtf.evaluate(tmp_path / "run" / "savedmodel", domains, target="red")
    assert (result["precision"], result["target_accuracy"]) == ("mixed_bfloat16", served["accuracy"])


def test_holding_out_each_site_gives_the_table_and_its_report(domains, tmp_path, capsys):
    options = [f"--set={key}={value}" for key, value in SMALL.items()] + ['--set=data.exclude=["grey", "green"]']
    assert (
        command("train", "--recipe=custom_probe", "--data", domains, "--target=all", "--out", tmp_path, *options) == 0
    )
    assert "custom_probe averages" in capsys.readouterr().out
    assert "custom_probe" in (tmp_path / "report.html").read_text("utf-8")
    assert dgtf.export(tmp_path / "custom_probe/red/seed0", tmp_path / "model").agreement == 1


@pytest.mark.parametrize("key", [{"data.flip": True}, {"train.steps": 5}, {"train.select": "average"}])
def test_what_a_probe_would_ignore_is_refused(key):
    with pytest.raises(dgtf.InputError, match=f"cannot use {next(iter(key))}"):
        load_recipe("custom_probe", key)
