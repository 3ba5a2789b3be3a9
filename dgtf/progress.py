"""How long jobs say where they are. The library only reports; the command line draws."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Protocol


class Advance(Protocol):
    def __call__(self, count: int, note: str = "") -> None: ...


@contextmanager
def _silent(title: str, total: int, done: int) -> Iterator[Advance]:
    yield lambda count, note="": None


display: ContextVar[Callable[[str, int, int], AbstractContextManager[Advance]]] = ContextVar("display", default=_silent)
is_drawn = ContextVar("is_drawn", default=False)  # As bars, on a terminal.


def task(title: str, total: int, done: int = 0) -> AbstractContextManager[Advance]:
    return display.get()(title, total, done)
