"""The choice of GPUs, with two logical devices of the CPU in their place."""

import os
import re

import pytest

import dgtf
from dgtf.quiet import hushed
from dgtf.training.hardware import devices
from dgtf.training.trainer import Trainer
from tests.helpers import tiny_recipe


@pytest.fixture
def two_gpus(monkeypatch, strategy):
    monkeypatch.setattr(devices, "_gpus", lambda: ("CPU:0", "CPU:1"))
    monkeypatch.setattr(devices, "_mirrored", {("CPU:0", "CPU:1"): strategy}.__getitem__)


def test_a_process_takes_gpu_memory_as_it_needs_it():
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


def test_tensorflows_notice_of_that_is_hidden_and_its_other_warnings_are_not(capfd):
    notice = (
        "W0000 00:00:1798905468.382852     977 gpu_bfc_allocator.cc:47] Overriding orig_value setting because the "
        "TF_FORCE_GPU_ALLOW_GROWTH environment variable is set. Original config value was false.\n"
    )
    warning = "W0000 00:00:1798905468.382852     977 gpu_device.cc:2342] Cannot dlopen some GPU libraries.\n"
    with hushed():
        os.write(2, (notice + warning).encode())
    assert capfd.readouterr().err == warning


def test_one_gpu_unless_more_are_asked_for_or_the_caller_has_a_strategy(two_gpus, strategy):
    assert [devices.current_strategy(gpus).num_replicas_in_sync for gpus in (0, 1, 2)] == [1, 1, 2]
    with strategy.scope():
        assert devices.current_strategy(1) is strategy
    with pytest.raises(dgtf.InputError, match="train.gpus = 3, but TensorFlow finds 2"):
        devices.current_strategy(3)


@pytest.mark.slow
def test_a_run_goes_on_with_the_gpus_that_it_began_on(two_gpus, domains, tmp_path, monkeypatch):
    replicas, recipe = [], tmp_path / "recipe.toml"

    def stop(trainer, folder, on_record):
        replicas.append(trainer.strategy.num_replicas_in_sync)
        trainer.save(folder)
        raise KeyboardInterrupt

    def train(gpus=0):
        with pytest.raises(KeyboardInterrupt):
            dgtf.train(tiny_recipe(domains, {"train.gpus": gpus}), out=tmp_path, resume=True)

    monkeypatch.setattr(Trainer, "fit", stop)
    for gpus in (2, 0, 1, 0):
        train(gpus)
    recipe.write_text(re.sub(r"gpus = \d\n", "", recipe.read_text("utf-8")), "utf-8")  # As release 0.1.0 wrote it.
    train()
    train()
    assert replicas == [2, 2, 1, 1, 2, 2]
