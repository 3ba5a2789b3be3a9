"""What happens between steps: logs, validation, checkpoints, and stopping."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import keras
import tensorflow as tf

from dgtf import progress
from dgtf.errors import RunError
from dgtf.networks import hardware
from dgtf.recipe.schema import Recipe
from dgtf.stepping.fitting import Diagnoses
from dgtf.stepping.method import Method
from dgtf.training import forecast
from dgtf.training.hardware.workers import Workers
from dgtf.training.selection import Selection

log = logging.getLogger(__name__)

_SHOWN_SECONDS = 5  # Progress is shown at least so often, however rare the logs are.


@dataclass
class Journal:
    """What a run has measured so far. Checkpoints carry it."""

    records: list[dict[str, float]] = field(default_factory=list)
    timed_steps: int = 0
    timed_seconds: float = 0.0
    processor_seconds: float = 0.0  # Up to the last checkpoint.


class Monitored(Protocol):
    """What the monitor needs of a trainer."""

    recipe: Recipe
    method: Method
    journal: Journal
    selection: Selection
    workers: Workers
    validation_loss: float

    @property
    def step(self) -> int: ...

    def validate(self) -> float: ...

    def save(self, folder: Path) -> None: ...


class Monitor(keras.callbacks.CallbackList):
    """`fit` runs as one long epoch, since schedules count steps.

    It stands in for Keras's list of callbacks, which reads the logs after every execution. That waits for the device,
    so here they are read only when something is due.
    """

    def __init__(
        self,
        trainer: Monitored,
        folder: Path | None,
        on_record: Callable[[dict[str, float]], None] | None,
        advance: progress.Advance,
        signals: list[int],
    ) -> None:
        super().__init__(add_history=True, model=trainer.method)
        self.trainer, self.folder, self.on_record = trainer, folder, on_record
        self.advance, self.signals = advance, signals
        self.settings, self.step = trainer.recipe.train, trainer.step
        self.method, self.diagnoses = trainer.method, Diagnoses(trainer.method)
        self.read_at = self.step
        self.clock: float | None = None  # None through the first execution, which compiles.
        # A resumed run may be on another machine, so the forecast counts from here. None once it is made.
        self.timed_before: tuple[int, float] | None = (trainer.journal.timed_steps, trainer.journal.timed_seconds)

    def on_train_batch_end(self, batch: int, logs: Mapping[str, tf.Tensor]) -> None:
        settings, before, workers = self.settings, self.step, self.trainer.workers
        self.step = step = min(before + self.method.steps_per_execution, settings.steps)
        self.trainer.selection.after_step(before, step)
        periods = max(10, settings.steps // 100), math.ceil(settings.steps / settings.validations)
        logs_now, validates, saves = (
            step // period > before // period or step == settings.steps
            for period in (*periods, settings.checkpoint_every)
        )
        must_stop = (logs_now or workers.count == 1) and workers.any(bool(self.signals))
        is_stale = self.clock is None or time.perf_counter() - self.clock > _SHOWN_SECONDS
        if not (logs_now or validates or saves or must_stop or is_stale):
            return

        values = self._read(logs)
        if logs_now:
            self._record(values)
            self.diagnoses.on_train_batch_end(batch, values)
            self.method.reset_metrics()
        if validates:
            self._validate(values["loss"])
        if self.folder and (must_stop or saves):
            self.trainer.save(self.folder)
        if must_stop:
            raise KeyboardInterrupt(f"Stopped and saved at step {step}. Add --resume to go on." if self.folder else "")
        self.clock = time.perf_counter()

    def _read(self, logs: Mapping[str, tf.Tensor]) -> dict[str, float]:
        values, steps = {name: float(value) for name, value in logs.items()}, self.step - self.read_at
        self.read_at = self.step
        if self.clock is not None:
            self.trainer.journal.timed_steps += steps
            self.trainer.journal.timed_seconds += time.perf_counter() - self.clock
        self._check_finite(values)  # They are running means, so one bad step since the last log shows.
        self._forecast()
        self.advance(steps, " ".join(f"{name} {value:.3g}" for name, value in values.items()))
        return values

    def _validate(self, loss: float) -> None:
        value = self.trainer.validate()
        self.trainer.selection.after_validation(self.step, value, self.trainer.validation_loss)
        self._record({f"val_{self.settings.metric}": value})
        log.info("Step %d of %d: loss %.3f, validation %.1f%%", self.step, self.settings.steps, loss, 100 * value)

    def _forecast(self) -> None:
        if self.timed_before is None or self.step == self.settings.steps:
            return
        journal = self.trainer.journal
        steps, seconds = journal.timed_steps - self.timed_before[0], journal.timed_seconds - self.timed_before[1]
        if forecast.can_tell(steps, seconds):
            forecast.announce(self.trainer.recipe, self.step, seconds / steps, on_cpu=not hardware.has_gpu())
            self.timed_before = None

    def _record(self, values: dict[str, float]) -> None:
        record = {"step": self.step, **{name: float(value) for name, value in values.items()}}
        self.trainer.journal.records.append(record)
        if self.on_record:
            self.on_record(record)

    def _check_finite(self, logs: dict[str, float]) -> None:
        if broken := [name for name, value in logs.items() if not math.isfinite(value)]:
            terms = ", ".join(f"'{name}'" for name in [name for name in broken if name != "loss"] or broken)
            raise RunError(
                f"The loss {terms} is not finite by step {self.step}. Lower its weight or the learning rate "
                "(train.optimizer.learning_rate), or set train.optimizer.clip_norm."
            )


@contextmanager
def noting_signals() -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM wait for the end of the step, so that it can be saved. A second Ctrl-C does not."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
