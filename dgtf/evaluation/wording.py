"""Scores as words. None is given without its count and its interval."""

from dgtf.evaluation.intervals import Interval
from dgtf.text import percent


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def count(score: Interval) -> str:
    return counted(score.images, "image") + (f" in {counted(score.groups, 'group')}" if score.groups else "")


def span(score: Interval) -> str:
    return f"{100 * score.low:.1f} to {100 * score.high:.1f}"


def stated(score: Interval) -> str:
    return f"{percent(score.value)} ({span(score)}; {count(score)})"


def points(gain: Interval) -> str:
    return f"{100 * gain.value:+.1f} points ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
