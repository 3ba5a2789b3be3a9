"""Messages, tables and exit statuses. Users' text is never read as markup."""

import io
import logging
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import click

from dgtf import progress
from dgtf.cli.progress import Bars, lines
from dgtf.errors import InputError, RunError

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def say(text: str = "", *, err: bool = False) -> None:
    click.echo(_printable(text), file=sys.stderr if err else sys.stdout)


class LiveOutput(io.TextIOBase):
    """Standard output as it is at each write: a progress bar replaces it, to keep lines above itself."""

    def write(self, text: str) -> int:
        say(text.rstrip("\r\n"))
        return len(text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *, text_columns: int = 1) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = [
        Column(_printable(title), justify="left" if at < text_columns else "right", overflow="fold")
        for at, title in enumerate(header)
    ]
    grid = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        grid.add_row(*(_printable(str(cell)) for cell in row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 240).print(grid)


@contextmanager
def reporting() -> Iterator[None]:
    """Shows the library's logs and progress, and turns its errors into a message and an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal can show every class's name.
    logger, handler = logging.getLogger("dgtf"), _Messages()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    drawn = progress.is_drawn.set(sys.stderr.isatty())
    shown = progress.display.set(Bars().task if sys.stderr.isatty() else lines)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
            yield
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt) as error:
        say(str(error.__cause__ or error) or "Stopped.", err=True)
        sys.exit(INTERRUPTED)
    except (InputError, RunError) as error:
        say(f"Error: {error}", err=True)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
    except OSError as error:
        say(f"Error: {error.strerror}: {error.filename}" if error.filename else f"Error: {error}", err=True)
        is_bad_path = isinstance(
            error, PermissionError | FileNotFoundError | FileExistsError | NotADirectoryError | IsADirectoryError
        )
        sys.exit(BAD_INPUT if is_bad_path else FAILED)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = True
        progress.display.reset(shown)
        progress.is_drawn.reset(drawn)


def _printable(text: str) -> str:
    """A file's name may hold a terminal's escape codes, or bytes that are not text."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(
            {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}.get(record.levelno, "") + record.getMessage(),
            err=True,
        )
