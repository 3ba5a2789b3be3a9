import huggingface_hub
import numpy as np
import pytest
import tensorflow as tf

import dgtf
from dgtf.installation import doctor, rehearsal
from dgtf.installation.rehearsal import Rehearsal
from dgtf.training.hardware import devices, machine
from tests.helpers import command


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda *_, **__: None)


@pytest.fixture
def steps(monkeypatch):
    """The update of each method's rehearsal becomes a function of its name, and of whether it is compiled."""

    def install(update):
        def rehearse(name, compiled, precision="float32"):
            return Rehearsal(np.ones(2), {"classifier": np.array([update(name, compiled)])})

        monkeypatch.setattr(rehearsal, "rehearse", rehearse)

    return install


@pytest.mark.slow
def test_a_sound_installation_passes(capsys):
    assert command("doctor") == 0
    said = capsys.readouterr().out
    assert (said.count("compiled updates are within"), "can be reached" in said) == (3, True)


def test_a_gpus_rounding_is_kept_out_of_the_comparison(monkeypatch):
    rounds, assemble, seen = tf.config.experimental.tensor_float_32_execution_enabled, rehearsal.assemble, []
    monkeypatch.setattr(rehearsal, "assemble", lambda *arguments: seen.append(rounds()) or assemble(*arguments))
    rehearsal.rehearse("ERM", compiled=False)
    assert (seen, rounds()) == ([False], True)


def test_a_step_that_compiles_wrongly_is_found_and_has_a_remedy(steps, monkeypatch, capsys):
    steps(lambda name, compiled: 0.0 if compiled and name == "AugLearn" else 1.0)
    monkeypatch.setattr(devices, "choose_xla", lambda _: True)
    assert command("doctor") == 1
    said = capsys.readouterr().out
    assert said.count("steps of") == 1
    assert "compiled steps of AugLearn failed: RunError: the classifier's updates are 100% away" in said
    assert "train.xla=off" in said


def test_what_only_limits_training_is_a_problem_that_does_not_stop_it(steps, monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("http://me:secret@proxy")

    steps(lambda *_: 1.0)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", refuse)
    monkeypatch.setattr(machine, "installed_gpus", lambda: ["A GPU"])
    monkeypatch.setattr("dgtf.networks.hardware.has_gpu", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("TF_TOKEN", "secret")
    found = dgtf.doctor()
    assert found["can_train"]
    assert all(words in str(found["problems"]) for words in ("Hugging Face cannot be reached", "`gpu` extra"))
    assert "secret" not in str(found)


@pytest.mark.parametrize("variable", ["DGTF_CACHE", "TF_CONFIG"])
def test_a_setting_that_would_stop_every_run(variable, steps, monkeypatch):
    steps(lambda *_: 1.0)
    monkeypatch.setenv(variable, __file__)
    found = dgtf.doctor()
    assert (found["can_train"], variable in str(found["problems"])) == (False, True)


def test_a_cuda_build_is_named_though_its_build_info_has_no_version(monkeypatch):
    needs = ['nvidia-cuda-runtime-cu12<13.0,>=12.5.82; extra == "and-cuda"', "nvidia-cudnn-cu12<10.0,>=9.10.2; extra"]
    monkeypatch.setattr(doctor.metadata, "requires", lambda _: needs)
    assert doctor._built_for({"is_cuda_build": True}) == "CUDA 12.5, cuDNN 9.10"
    assert doctor._built_for({"is_cuda_build": False}) == "no GPU"
    needs.clear()
    assert doctor._built_for({"is_cuda_build": True}) == "CUDA"
