"""Progress and its forecast: bars on a terminal, and elsewhere a line now and then."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dgtf import progress
from dgtf.text import duration

log = logging.getLogger(__name__)

_FIRST_SECONDS, _LONGEST_SECONDS = 8.0, 300.0


@contextmanager
def lines(title: str, total: int, done: int) -> Iterator[progress.Advance]:
    """A short task says nothing. A long one speaks ever more rarely, and also while one piece of it takes long."""
    marks, has_ended = [(time.monotonic(), done)], threading.Event()  # The start, the first advance and the latest.

    def advance(count: int, note: str = "") -> None:
        marks[2:] = [(time.monotonic(), marks[-1][1] + count)]

    def speak() -> None:
        pause = _FIRST_SECONDS
        while not has_ended.wait(pause):
            (before, earlier), (when, reached) = [marks[0], *marks][-2:]  # The first piece may include compiling.
            pace = (when - before) / max(reached - earlier, 1)
            left = f", about {duration(pace * (total - reached))} left" if earlier < reached < total else ""
            log.info("%s", f"{title}: {reached:,} of {total:,}{left}." if total > 1 else f"{title}...")
            pause = min(2 * pause if len(marks) > 2 else pause, _LONGEST_SECONDS)

    speaker = threading.Thread(target=speak, daemon=True)
    speaker.start()
    try:
        yield advance
    finally:
        has_ended.set()
        speaker.join()


class Bars:
    """One live display for however many tasks are open, with each one's note on a line below it."""

    def __init__(self) -> None:
        self.bars: Any = None
        self.note = ""

    @contextmanager
    def task(self, title: str, total: int, done: int) -> Iterator[progress.Advance]:
        from rich import progress as rich
        from rich.console import Console, Group
        from rich.live import Live
        from rich.text import Text

        live = None
        if self.bars is None:
            columns = rich.BarColumn(), rich.MofNCompleteColumn(), rich.TimeRemainingColumn(), "left"
            self.bars = rich.Progress(rich.TextColumn("{task.description}", markup=False), *columns)
            live = Live(
                get_renderable=lambda bars=self.bars: Group(bars, Text(self.note, style="dim")),  # type: ignore[misc]
                console=Console(stderr=True, markup=False, emoji=False, highlight=False),
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            live.start()
        number = self.bars.add_task(title, total=total, completed=done)

        def advance(count: int, note: str = "") -> None:
            self.bars.advance(number, count)
            self.note = note or self.note

        try:
            yield advance
        finally:
            self.bars.remove_task(number)
            if live:
                live.stop()
                self.bars, self.note = None, ""
