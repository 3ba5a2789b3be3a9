"""A real GPU against the CPU. Run it alone: DGTF_TEST_GPU=1 pytest tests/test_on_gpu.py"""

import numpy as np
import pytest
import tensorflow as tf

import dgtf
from dgtf.networks import hardware
from dgtf.networks.precision import dtype_policy
from dgtf.runs import Run
from dgtf.training.trainer import Trainer
from tests.helpers import dataset, flat, switch_off_dropout, tiny_recipe
from tests.methods.test_every_method import NAMES, compiled, fit

pytestmark = pytest.mark.skipif(not hardware.has_gpu(), reason="needs a GPU, and DGTF_TEST_GPU=1")


def first_updates(name, **options):
    layers = {"augment": dgtf.RandomFlip(), "perturb": dgtf.AmplitudeMix()}
    method = compiled(name, shared=layers, activation="tanh", **options)
    switch_off_dropout(method)
    start = flat(method.trainable_weights)
    fit(method, dataset())
    return flat(method.trainable_weights) - start


@pytest.mark.parametrize("name", [*NAMES, "vdn_paper"])
def test_a_compiled_step_is_the_cpus(name):
    with tf.device("CPU"):
        expected = first_updates(name)
    with hardware.full_float32():
        found = first_updates(name, jit_compile=True)
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["erm", "vdn", "auglearn"])
def test_float16_learns_the_task(name):
    with dtype_policy("mixed_float16"):
        method = compiled(name, jit_compile=True)
    fit(method, dataset(steps=8), epochs=8)
    assert method.evaluate(dataset(), verbose=0, return_dict=True)["accuracy"] > 0.8


def test_a_run_resumes_and_its_models_answer_as_on_a_cpu(domains, tmp_path, monkeypatch):
    values = {"model.backbone": "resnet18", "data.image_size": 32, "train.precision": "auto", "train.select": "average"}
    recipe, save = tiny_recipe(domains, {**values, "train.steps": 60, "train.checkpoint_every": 30}), Trainer.save

    def save_and_stop(trainer, folder):
        save(trainer, folder)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "save", save_and_stop)
        dgtf.train(recipe, out=tmp_path)
    dgtf.train(recipe, out=tmp_path, resume=True)
    run = Run.finished(tmp_path)
    assert run.result["xla"]
    assert run.result["val_accuracy"] > 0.8

    def log_probabilities(model):
        return np.log([list(each.probabilities.values()) for each in dgtf.predict(model, domains / "red")])

    with tf.device("CPU"):
        expected = log_probabilities(run.load_classifier())
    for model in (tmp_path, tmp_path / "savedmodel"):
        np.testing.assert_allclose(log_probabilities(model), expected, rtol=1e-4, atol=1e-4)
    assert dgtf.report(tmp_path).exists()
