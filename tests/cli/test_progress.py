import itertools
import logging
import queue
from logging.handlers import QueueHandler

import pytest

from dgtf.cli import progress


@pytest.fixture
def said(monkeypatch, caplog):
    caplog.set_level(logging.INFO, progress.log.name)
    monkeypatch.setattr(progress.log, "handlers", [QueueHandler(records := queue.Queue())])
    return records


def test_piped_work_speaks_before_its_first_piece_ends_and_then_forecasts(said, monkeypatch):
    def next_other(earlier):
        return next(line for _ in itertools.count() if (line := said.get(timeout=60).getMessage()) != earlier)

    times = iter([0, 500, 510])
    monkeypatch.setattr(progress, "_FIRST_SECONDS", 0.01)
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(times))}))
    with progress.lines("Embedding", 1020, 0) as advance:
        first = next_other("")
        assert first == "Embedding: 0 of 1,020."
        advance(10)
        second = next_other(first)
        advance(10)
        assert next_other(second) == "Embedding: 20 of 1,020, about 17 minutes left."  # Less the slow start.


def test_short_work_says_nothing(said):
    with progress.lines("Reading", 5, 0) as advance:
        advance(5)
    assert said.empty()
