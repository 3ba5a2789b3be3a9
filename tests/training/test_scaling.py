"""Several devices, and several processes on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import dgtf
from dgtf.data.opening import open_data
from dgtf.runs import Run
from dgtf.settings.cluster import worker_count
from dgtf.training.checkpoints import saved_in
from dgtf.training.planning.plan import make_plan
from dgtf.training.trainer import Trainer
from tests.helpers import flat, free_port, tiny_recipe, write_image
from tests.training.gradients import all_steps


@contextmanager
def workers(*commands):
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in commands]}
    with ExitStack() as stack:
        processes = []
        for index, arguments in enumerate(commands):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            process = subprocess.Popen(
                [sys.executable, "-m", *map(str, arguments)],
                env={**os.environ, "TF_CONFIG": config},
                cwd=Path(__file__).parents[2],
                stderr=subprocess.PIPE,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def ending(process):
    said = process.communicate(timeout=600)[1]
    return process.returncode, said


@pytest.mark.slow
def test_two_devices_and_two_workers_find_the_gradients_of_one_device(strategy, tmp_path):
    saved = [tmp_path / f"{index}.npz" for index in range(2)]
    with workers(*(["tests.training.gradients", path] for path in saved)) as processes:
        alone, on_devices = all_steps(tf.distribute.get_strategy()), all_steps(strategy)
        for status, said in map(ending, processes):
            assert status == 0, said
    first, second = (dict(np.load(path)) for path in saved)
    assert {"vdn.generator", "vdn.critic", "auglearn.augmenter"} < alone.keys()
    for key, expected in alone.items():
        assert np.abs(expected).max() > 1e-3, key
        np.testing.assert_array_equal(first[key], second[key], err_msg=key)
        for found in (on_devices, first):
            np.testing.assert_allclose(found[key], expected, atol=1e-5, rtol=0, err_msg=key)
            assert np.linalg.norm(found[key] - expected) < 1e-4 * np.linalg.norm(expected), key


@pytest.mark.slow
def test_workers_refuse_other_images_survive_a_loss_and_stop_together(domains, strategy, tmp_path):
    overrides = {"train.steps": 400, "train.checkpoint_every": 10, "train.steps_per_execution": 2, "data.flip": True}
    recipe = tiny_recipe(domains, {**overrides, "train.optimizer.name": "sgd"})
    (tmp_path / "recipe.toml").write_text(recipe.to_toml())
    chief, other = Run(tmp_path / "chief"), Run(tmp_path / "other")

    def start(data=domains):
        command = ["dgtf", "train", "--recipe", tmp_path / "recipe.toml", "--resume"]
        return workers([*command, "--out", chief.path], [*command, "--out", other.path, "--data", data])

    def await_checkpoint(process):
        before = saved_in(chief.checkpoints)
        while process.poll() is None and saved_in(chief.checkpoints) == before:
            time.sleep(0.02)

    changed = shutil.copytree(domains, tmp_path / "changed")
    write_image(changed / "blue/bär/0.png")
    with start(changed) as processes:
        for status, said in map(ending, processes):
            assert (status, "differ in their images" in said) == (2, True), said

    with start() as (first, second):
        await_checkpoint(first)
        second.kill()
        status, said = ending(first)
    assert (status, said.splitlines()[-1][:33]) == (1, "Error: Another worker has stopped"), said

    with start() as processes:
        await_checkpoint(processes[0])
        processes[1].send_signal(signal.SIGTERM)
        (status, said), (other_status, _) = map(ending, processes)
    assert (status, other_status, "Resuming from step" in said, "saved at step" in said) == (130, 130, True, True), said

    with start() as processes:
        with strategy.scope():
            undisturbed = Trainer(make_plan(recipe, open_data(str(domains)), replicas=2))
        undisturbed.fit()
        for status, said in map(ending, processes):
            assert status == 0, said
    assert chief.result["replicas"] == 2
    assert not other.path.exists()
    np.testing.assert_allclose(
        flat(chief.load_classifier().weights), flat(undisturbed.method.classifier.weights), atol=1e-5
    )


@pytest.mark.parametrize(
    ("cluster", "task", "cause"),
    [
        ({"worker": ["a:1", "b:1"]}, {"type": "worker", "index": 2}, "numbered from 0"),
        ({"worker": ["a:1", "b:1"]}, None, "task: "),
        ({"worker": ["a:1", "b"]}, {"type": "worker", "index": 0}, "'b' is not HOST:PORT"),
        ({"worker": ["a:1", "a:1"]}, {"type": "worker", "index": 0}, "same address"),
        ({"worker": ["a:1"], "ps": ["b:1"]}, {"type": "worker", "index": 0}, "no 'ps'"),
    ],
)
def test_a_cluster_that_could_never_meet_is_refused(cluster, task, cause, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))
    with pytest.raises(dgtf.InputError, match=cause):
        worker_count()


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("", 1),
        ('{"cluster":{"master":["a:1"]},"task":{"type":"master"}}', 1),
        ('{"cluster":{"chief":["a:1"],"worker":["b:1"]},"task":{"type":"chief","index":0}}', 2),
    ],
)
def test_counting_workers(text, count, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", text)
    assert worker_count() == count
