"""A recipe, trained by dgtf's own trainer."""

import logging
import time

from dgtf.quiet import start_tensorflow

start_tensorflow()

import tensorflow as tf

from dgtf.data.opening import open_data
from dgtf.networks import hardware
from dgtf.recipe.loading import load_recipe
from dgtf.recipe.schema import Recipe
from dgtf.training.monitor import Monitor
from dgtf.training.plan import make_plan
from dgtf.training.trainer import Trainer


class Contestant:
    def __init__(self, recipe: Recipe) -> None:
        logging.getLogger("dgtf").setLevel(logging.ERROR)
        recipe = load_recipe(recipe, {"train.steps": 10**6, "train.validations": 1})  # No validation falls due.
        self.trainer = Trainer(make_plan(recipe, open_data(recipe.data.path, recipe.data.dataset)))
        method = self.trainer.method
        self.precision = method.compute_dtype
        self.step = tf.function(method.train_step, jit_compile=method.jit_compile, autograph=False)

    def warm_up(self) -> None:
        self._fit(0)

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
        }

    def gpu_peak(self) -> int:
        return tf.config.experimental.get_memory_info("GPU:0")["peak"] if hardware.has_gpu() else 0

    def _fit(self, steps: int) -> None:
        """One execution, which the monitor does not time, and then at least `steps` steps."""
        trainer, each = self.trainer, self.trainer.recipe.train.steps_per_execution
        count = each + -(-steps // each) * each
        monitor = Monitor(trainer, None, None, lambda *_: None, [])
        batches = trainer.batches(range(trainer.step, trainer.step + count))
        trainer.method.fit(batches, steps_per_epoch=count, shuffle=False, verbose=0, callbacks=[monitor])

    def _step_seconds(self, batch: tuple) -> float:
        batch = tf.nest.map_structure(tf.identity, batch)  # Onto the GPU, if there is one.
        start = time.perf_counter()
        self.step(batch)["loss"].numpy()
        return time.perf_counter() - start
