"""A recipe, trained by dgtf's own trainer."""

import logging
import tempfile
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from dgtf.quiet import start_tensorflow

start_tensorflow()

import tensorflow as tf

from dgtf import files
from dgtf.data.opening import open_data
from dgtf.deploy.prediction import Predictor, load
from dgtf.deploy.tflite import write_tflite
from dgtf.networks import hardware
from dgtf.networks.precision import float32_copy
from dgtf.recipe.loading import load_recipe
from dgtf.recipe.schema import Recipe
from dgtf.training.monitor import Monitor
from dgtf.training.planning.plan import make_plan
from dgtf.training.trainer import Trainer


class Contestant:
    def __init__(self, values: dict[str, Any]) -> None:
        logging.getLogger("dgtf").setLevel(logging.ERROR)
        # No validation falls due.
        recipe = load_recipe(
            Recipe.parse(values), {"train.steps": 10**6, "train.validations": 1, "train.probe_only": False}
        )
        self.trainer = Trainer(make_plan(recipe, open_data(recipe.data.path, recipe.data.dataset)))
        method = self.trainer.method
        self.step = tf.function(method.train_step, jit_compile=method.jit_compile, autograph=False)
        self.lite: dict[str | None, Predictor] = {}

    def warm_up(self) -> dict[str, str]:
        self._fit(0)
        return {"precision": self.trainer.method.compute_dtype}

    def train(self, steps: int) -> None:
        for batch in self.trainer.batches(range(steps)):
            self._step_seconds(batch)

    def precision(self) -> dict[str, str]:
        best = "bfloat16" if hardware.has_bfloat16() else "float32"
        return {"best": best, "training": self.trainer.method.compute_dtype}

    def feed(self, steps: int) -> None:
        for _ in self.trainer.batches(range(steps)):
            pass

    def average(self, count: int) -> None:
        last = self.trainer.recipe.train.steps
        for _ in range(count):
            self.trainer.selection.after_step(last - 1, last)
        self.trainer.selection.variables[0].numpy()  # Waits for the device.

    def predict(self, paths: list[str]) -> None:
        list(self._model.predict(paths))

    def embed(self, paths: list[str]) -> None:
        """As a probe does. Random weights have no close calls, so they take the share that waste photos have."""
        list(self._as_trained.predict(paths))
        if self.trainer.method.compute_dtype != "float32":
            self.predict(paths[::14])

    def predict_singly(self, paths: list[str]) -> None:
        for path in paths:
            list(self._model.predict(path))

    def predict_lite(self, paths: list[str], quantize: str | None) -> None:
        if quantize not in self.lite:
            with tempfile.TemporaryDirectory() as folder:
                write_tflite(self._shipped, path := Path(folder, "classifier.tflite"), quantize)
                about = {"class_names": self._shipped.class_names, "image_size": self._shipped.image_size}
                files.write_json(path.with_suffix(".json"), {"format": 1, "resize": self._shipped.resize, **about})
                self.lite[quantize] = load(path)
        list(self.lite[quantize].predict(paths))

    @cached_property
    def _shipped(self) -> Any:
        return float32_copy(self.trainer.method.classifier)  # As a run saves it.

    @cached_property
    def _model(self) -> Predictor:
        return load(self._shipped)

    @cached_property
    def _as_trained(self) -> Predictor:
        return load(self.trainer.method.classifier)

    def turn(self, steps: int) -> dict[str, float]:
        journal, size = self.trainer.journal, self.trainer.recipe.train.batch_size
        journal.timed_steps, journal.timed_seconds = 0, 0.0
        self._fit(steps)
        batches = iter(self.trainer.batches(range(steps + 3)))
        self._step_seconds(next(batches))
        waiting = stepping = 0.0
        for _ in range(steps):
            start = time.perf_counter()
            batch = next(batches)
            waiting += time.perf_counter() - start
            stepping += self._step_seconds(batch)
        return {
            "end_to_end": size * journal.timed_steps / journal.timed_seconds,
            "step_alone": size * steps / stepping,
            "waiting": waiting / stepping,
            "gpu_peak_bytes": tf.config.experimental.get_memory_info("GPU:0")["peak"] if hardware.has_gpu() else 0,
        }

    def _fit(self, steps: int) -> None:
        """One execution, which the monitor does not time, and then at least `steps` steps."""
        trainer, each = self.trainer, self.trainer.recipe.train.steps_per_execution
        count = each + -(-steps // each) * each
        monitor = Monitor(trainer, None, None, lambda *_: None, [])
        monitor.settings = monitor.settings.model_copy(
            update={"checkpoint_every": trainer.step + count}
        )  # It reads then.
        batches = trainer.batches(range(trainer.step, trainer.step + count))
        trainer.method.fit(batches, steps_per_epoch=count, shuffle=False, verbose=0, callbacks=monitor)

    def _step_seconds(self, batch: tuple) -> float:
        batch = tf.nest.map_structure(tf.identity, batch)  # Onto the GPU, if there is one.
        start = time.perf_counter()
        self.step(batch)["loss"].numpy()
        return time.perf_counter() - start
