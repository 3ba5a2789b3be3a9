"""The failures that dgtf explains in one message, without a traceback."""

import difflib
from collections.abc import Iterable, Mapping, Sequence


class InputError(ValueError):
    """The user's input cannot be used. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """Work that began on valid input could not finish."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `word`, and lists them if they are few."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(word).casefold(), by_folded, n=1, cutoff=0.5)
    hint = f"Did you mean '{by_folded[nearest[0]]}'? " if nearest else ""
    return f"{hint}Choose from: {abridge(list(by_folded.values()), most=20)}."


def abridge(items: Sequence[object], most: int = 5) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def refuse_taken_name(name: str, registry: Mapping[str, object], newcomer: object) -> None:
    """A notebook may define its own again, but nothing may take another module's name."""
    if name in registry and getattr(registry[name], "__module__", None) != newcomer.__module__:
        raise InputError(f"The name '{name}' is taken. Register yours under another.")
