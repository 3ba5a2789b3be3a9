"""What happens between steps: logs, validation, checkpoints, and stopping."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import keras

from dgtf import progress
from dgtf.errors import RunError
from dgtf.networks import hardware
from dgtf.recipe.schema import Recipe
from dgtf.training import forecast
from dgtf.training.selection import Selection
from dgtf.training.workers import Workers

log = logging.getLogger(__name__)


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
    journal: Journal
    selection: Selection
    workers: Workers
    validation_loss: float

    @property
    def step(self) -> int: ...

    def validate(self) -> float: ...

    def save(self, folder: Path) -> None: ...


class Monitor(keras.callbacks.Callback):
    """`fit` runs as one long epoch, since schedules count steps."""

    def __init__(
        self,
        trainer: Monitored,
        folder: Path | None,
        on_record: Callable[[dict[str, float]], None] | None,
        advance: progress.Advance,
        signals: list[int],
    ) -> None:
        super().__init__()
        self.trainer, self.folder, self.on_record = trainer, folder, on_record
        self.advance, self.signals = advance, signals
        self.settings, self.step = trainer.recipe.train, trainer.step
        self.clock: float | None = None  # None through the first call, which compiles.
        # A resumed run may be on another machine, so the forecast counts from here. None once it is made.
        self.timed_before: tuple[int, float] | None = (trainer.journal.timed_steps, trainer.journal.timed_seconds)

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        settings, journal, before = self.settings, self.trainer.journal, self.step
        self.step = step = min(before + self.model.steps_per_execution, settings.steps)
        if self.clock is not None:
            journal.timed_steps += step - before
            journal.timed_seconds += time.perf_counter() - self.clock
        self._check_finite(logs)
        self._forecast()

        def is_due(period: int) -> bool:
            return step // period > before // period or step == settings.steps

        self.trainer.selection.after_step(before, step)
        if is_due(max(10, settings.steps // 100)):
            self._record(logs)
            self.model.reset_metrics()
        if is_due(math.ceil(settings.steps / settings.validations)):
            value = self.trainer.validate()
            self.trainer.selection.after_validation(step, value, self.trainer.validation_loss)
            self._record({f"val_{settings.metric}": value})
            log.info("Step %d of %d: loss %.3f, validation %.1f%%", step, settings.steps, logs["loss"], 100 * value)
        must_stop = self.trainer.workers.any(bool(self.signals))
        if self.folder and (must_stop or is_due(settings.checkpoint_every)):
            self.trainer.save(self.folder)
        if must_stop:
            raise KeyboardInterrupt(f"Stopped and saved at step {step}. Add --resume to go on." if self.folder else "")
        self.advance(step - before, " ".join(f"{name} {value:.3g}" for name, value in logs.items()))
        self.clock = time.perf_counter()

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
                f"The loss {terms} is not finite at step {self.step}. Lower its weight or the learning rate "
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
