"""Each run of a study is its own process: it gives back all its memory, and its crash is its own."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from dgtf import files
from dgtf.errors import InputError
from dgtf.recipe.loading import load_recipe
from dgtf.recipe.schema import Recipe
from dgtf.training.request import keep_precision, recipe_changes

_INTERRUPTED = 130


def launch(recipe_file: Path, out: Path, flags: Sequence[str], imports: Sequence[str]) -> int:
    """Runs or resumes `dgtf train`, and gives its exit status. A signal to stop is passed on, so it saves."""
    options = [f"--recipe={recipe_file}", f"--out={out}", "--resume", *flags, *(f"--import={name}" for name in imports)]
    alone = {name: value for name, value in os.environ.items() if name != "TF_CONFIG"}  # A study shares whole runs.
    # -P: a `dgtf` folder in the working directory must not stand in for the installed package.
    command = [sys.executable, "-P", "-m", "dgtf", "train", *options]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=alone)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if (status := child.wait()) == _INTERRUPTED:
            raise KeyboardInterrupt
    except KeyboardInterrupt:
        child.terminate()
        child.wait()
        raise KeyboardInterrupt("Stopped. Run the same command again to go on.") from None
    finally:
        signal.signal(signal.SIGTERM, before)
    return status


def pin_recipe(path: Path, recipe: Recipe, *, has_results: bool) -> None:
    """Stores a study's recipe, so that results of two different ones are never mixed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.parent / ".lock"):
        if has_results and path.exists():
            pinned = load_recipe(path)
            recipe = keep_precision(pinned, recipe)
            changes = recipe_changes(pinned, recipe, free=("data.target", "train.seed"))
            if changes:
                raise InputError(
                    f"{path.parent} holds runs of another recipe:{changes}\n"
                    f"Go on with --recipe {path}, or choose another --out."
                )
        files.write_text(path, recipe.to_toml())
