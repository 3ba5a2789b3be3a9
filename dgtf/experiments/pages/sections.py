"""Works out a page's sections. If the images or the model cannot be had, the page says so and keeps the rest."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dgtf import progress
from dgtf.errors import InputError

log = logging.getLogger(__name__)


class Sections:
    def __init__(self) -> None:
        self.problems: list[str] = []

    def make(self, makers: Mapping[Any, Callable[[], Any]], title: str = "Reporting") -> dict[Any, Any]:
        """What each maker gives, or None where it met a problem."""
        made = dict.fromkeys(makers)
        with progress.task(title, len(makers)) as advance:
            for name, maker in makers.items():
                try:
                    made[name] = maker()
                except InputError as error:
                    self.note(error)
                advance(1)
        return made

    def each(self, makers: Sequence[Callable[[], Any]], title: str = "Drawing") -> list[Any]:
        """What the makers give, without those that have nothing."""
        return [made for made in self.make(dict(enumerate(makers)), title).values() if made]

    def note(self, problem: InputError) -> None:
        if str(problem) not in self.problems:
            self.problems.append(str(problem))
            log.warning("Some of the report is left out. %s", problem)
