import errno
import json
import os
import shutil
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf
from filelock import FileLock

import dgtf
from dgtf.data.opening import open_data
from dgtf.recipe.loading import load_recipe
from dgtf.runs import Run
from dgtf.training import checkpoints
from dgtf.training.planning.plan import make_plan
from dgtf.training.trainer import Trainer
from tests.helpers import CLASSES, flat, tiny_recipe, write_domains, write_image


def trainer_for(data, overrides=None):
    recipe = tiny_recipe(data, overrides)
    return Trainer(make_plan(recipe, open_data(str(data)), replicas=tf.distribute.get_strategy().num_replicas_in_sync))


def weights_of(run):
    return flat(keras.saving.load_model(run / "classifier.keras").weights)


def stop_at(monkeypatch, step):
    """Sends this process SIGTERM during that step."""

    def after_step(self, before, now):
        if now == step:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr("dgtf.training.selection.Selection.after_step", after_step)


def test_a_run_folder_is_the_whole_record(finished_run):
    result = json.loads((finished_run / "result.json").read_text("utf-8"))
    expected = {"format": 1, "method": "erm", "seed": 0, "steps": 80, "classes": sorted(CLASSES), "target": "red"}
    assert {key: result[key] for key in expected} == expected
    assert result["sources"] == ["blue", "green", "grey"]
    assert result["val_accuracy"] == result["domains"]["blue"]["recall"]["bär"] == 1
    assert result["images_per_second"] > 0
    assert load_recipe(finished_run / "recipe.toml").train.steps == 80
    assert [len(Run(finished_run).rows(role)) for role in ("train", "validation", "target")] == [81, 27, 36]
    assert list(finished_run.glob("logs/events.*"))
    assert not (finished_run / "checkpoints").exists()
    files = [path for path in finished_run.rglob("*") if path.is_file() and path.name != ".lock"]
    assert max(path.stat().st_mtime_ns for path in files) == (finished_run / "result.json").stat().st_mtime_ns


def test_a_finished_run_is_never_overwritten(finished_run):
    before = (finished_run / "result.json").read_bytes()
    with pytest.raises(dgtf.InputError, match="finished run"):
        dgtf.train(finished_run / "recipe.toml", out=finished_run)
    with pytest.raises(dgtf.InputError, match="train.seed: was 0, now 1"):
        dgtf.train(finished_run / "recipe.toml", out=finished_run, seed=1, resume=True)
    with pytest.raises(dgtf.InputError, match="other files"):
        dgtf.train(finished_run / "recipe.toml", out=finished_run.parent)
    assert dgtf.train(finished_run / "recipe.toml", out=finished_run, resume=True) == json.loads(before)


def test_a_run_keeps_its_precision_on_other_hardware(finished_run, monkeypatch):
    monkeypatch.setattr("dgtf.networks.hardware.has_bfloat16", lambda: True)
    options = {"recipe": finished_run / "recipe.toml", "out": finished_run, "resume": True}
    overrides = {"train.precision": "auto", "train.steps_per_execution": 5}
    assert dgtf.train(**options, overrides=overrides)["precision"] == "float32"
    with pytest.raises(dgtf.InputError, match="train.precision: was 'float32'"):
        dgtf.train(**options, overrides={"train.precision": "mixed_bfloat16"})


def test_a_run_traces_its_step_once(domains, monkeypatch):
    traces, step = [], dgtf.ERM.train_step
    monkeypatch.setattr(dgtf.ERM, "train_step", lambda self, data: traces.append(1) or step(self, data))
    trainer = trainer_for(domains, {"train.steps": 11, "train.steps_per_execution": 3, "train.validations": 3})
    counts = []
    trainer.fit(on_record=lambda record: counts.append(len(traces)))
    assert trainer.step == 11
    assert counts[0] == counts[-1] <= 2  # A function that makes variables, here the logs', is traced twice at first.


def test_nothing_in_the_target_changes_a_weight_or_costs_the_model(finished_run, domains, tmp_path, caplog):
    data = shutil.copytree(domains, tmp_path / "data")
    shutil.rmtree(data / "red" / CLASSES[0])
    write_image(data / "red/aardvark/1.png")
    for path in (data / "red" / CLASSES[1]).iterdir():
        path.write_bytes(b"garbage")
    result = dgtf.train(finished_run / "recipe.toml", data=data, out=tmp_path / "run")
    np.testing.assert_array_equal(weights_of(tmp_path / "run"), weights_of(finished_run))
    assert result["temperature"] == Run(finished_run).result["temperature"]
    assert (len(result["target_unreadable"]), result["target_unknown_classes"]) == (12, {"aardvark": 1})
    assert result["domains"]["red"]["recall"] == {"bär": Run(finished_run).result["domains"]["red"]["recall"]["bär"]}
    assert "12 target images cannot be read" in caplog.text


@pytest.mark.slow
def test_a_stopped_run_saves_refuses_changes_and_ends_as_an_undisturbed_one(
    finished_run, domains, tmp_path, monkeypatch, caplog
):
    data, out = shutil.copytree(domains, tmp_path / "data"), tmp_path / "run"
    options = {"data": data, "out": out, "overrides": {"train.checkpoint_every": 10}}
    with monkeypatch.context() as patch:
        stop_at(patch, 33)
        with pytest.raises(KeyboardInterrupt, match="saved at step 33"):
            dgtf.train(finished_run / "recipe.toml", **options)
    newest, older = checkpoints.saved_in(out / "checkpoints")
    assert (newest.name, older.name) == ("step-000000033.npz", "step-000000030.npz")

    with pytest.raises(dgtf.InputError, match="--resume"):
        dgtf.train(finished_run / "recipe.toml", **options)
    with FileLock(out / ".lock"), pytest.raises(dgtf.InputError, match="Another process"):
        dgtf.train(finished_run / "recipe.toml", resume=True, **options)
    write_image(data / "blue/bär/0.png")
    with pytest.raises(dgtf.InputError, match="changed.*blue/bär/0.png"):
        dgtf.train(finished_run / "recipe.toml", resume=True, **options)

    damaged = bytearray(newest.read_bytes())
    damaged[1500] ^= 1
    newest.write_bytes(damaged)
    dgtf.train(finished_run / "recipe.toml", resume=True, **{**options, "data": domains})
    assert "damaged" in caplog.text
    np.testing.assert_array_equal(weights_of(out), weights_of(finished_run))


def test_a_full_disk_keeps_the_earlier_checkpoint(tmp_path, monkeypatch):
    variable = tf.Variable([1.0])
    checkpoints.save(tmp_path, 1, [variable], {"at": 1})

    def half_write(path, *arrays, **named):
        path.write_bytes(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", half_write)
    variable.assign([2.0])
    with pytest.raises(dgtf.RunError, match="No space left.*--resume"):
        checkpoints.save(tmp_path, 2, [variable], {"at": 2})
    assert len(list(tmp_path.iterdir())) == 1
    assert (checkpoints.restore(tmp_path, [variable]), variable.numpy()) == ({"at": 1}, 1)


def test_broken_source_images_are_all_listed_before_training_or_skipped(tmp_path):
    data = write_domains(tmp_path / "data")
    for name in ("blue/bär/1.jpg", "grey/bär/2.png"):
        (data / name).write_bytes((data / name).read_bytes()[:200])
    with pytest.raises(dgtf.InputError, match=r"(?s)blue/bär/1.jpg.*grey/bär/2.png.*data.skip_broken"):
        dgtf.train(tiny_recipe(data), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    trainer = trainer_for(data, {"data.skip_broken": True})
    assert len(trainer.train) + len(trainer.validation) == 106


def test_a_loss_that_is_not_finite_stops_the_run_by_name(domains):
    with pytest.raises(dgtf.RunError, match="'task' is not finite by step 3"):
        trainer_for(domains, {"train.optimizer.learning_rate": 1e30}).fit()


def test_training_on_every_domain_in_mixed_precision(domains, tmp_path):
    overrides = {"train.precision": "mixed_float16", "train.batch_size": 14, "train.steps": 0, "train.epochs": 0.5}
    result = dgtf.train(
        tiny_recipe(domains, {**overrides, "train.steps_per_execution": 2}), target="none", out=tmp_path
    )
    assert (result["target"], result["target_accuracy"], len(result["sources"])) == (None, None, 4)
    assert (result["batch_size"], result["steps"], result["precision"]) == (12, 5, "mixed_float16")
    assert dgtf.export(tmp_path, tmp_path / "lite", format="tflite").agreement == 1


def test_selection_takes_the_best_validation_or_the_average_with_fresh_statistics(domains, monkeypatch):
    snapshots, scores = [], iter([0.2, 0.9, 0.5, 0.1] + [0] * 4)

    def validate(trainer):
        snapshots.append(flat(trainer.method.classifier.weights))
        return next(scores)

    monkeypatch.setattr(Trainer, "validate", validate)
    for select, expected in (("best", lambda: snapshots[1]), ("average", lambda: np.mean(snapshots[-2:], axis=0))):
        trainer = trainer_for(domains, {"train.select": select, "train.steps": 4, "train.validations": 4})
        trainer.fit()
        np.testing.assert_allclose(flat(trainer.method.classifier.weights), expected(), atol=1e-7)


def test_two_replicas_train_as_one_device_does_on_the_same_batches(domains, strategy):
    alone = trainer_for(domains, {"train.optimizer.clip_norm": 0.1, "train.optimizer.name": "sgd"})
    with strategy.scope():
        together = trainer_for(domains, {"train.optimizer.clip_norm": 0.1, "train.optimizer.name": "sgd"})
    together.method.set_weights(alone.method.get_weights())
    for trainer in (alone, together):
        trainer.fit()
    np.testing.assert_allclose(flat(together.method.weights), flat(alone.method.weights), atol=1e-6)


def test_between_logs_nothing_waits_for_the_device(domains, monkeypatch):
    monkeypatch.setattr("dgtf.training.monitor._SHOWN_SECONDS", np.inf)
    trainer = trainer_for(domains, {"train.steps": 30, "train.validations": 1, "train.select": "average"})
    reads, to_host = [], type(tf.constant(0.0))._numpy

    def noted(tensor):
        if tensor.dtype == tf.float32 and reads and reads[-1][1] == "stepped":
            reads.append((reads[-1][0], "read"))
        return to_host(tensor)

    after_step = trainer.selection.after_step
    trainer.selection.after_step = lambda before, step: reads.append((step, "stepped")) or after_step(before, step)
    monkeypatch.setattr(type(tf.constant(0.0)), "_numpy", noted)
    trainer.fit()
    assert [step for step, what in reads if what == "read"] == [1, 10, 20, 30]  # The first starts the clock.
