"""Each run of a study is its own process: it gives back all its memory, and its crash is its own."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from dgtf import files, progress
from dgtf.errors import InputError
from dgtf.methods.catalogue import REGISTERED
from dgtf.migration.recipes import refuse_to_go_on
from dgtf.recipe.loading import load_recipe, read_table
from dgtf.recipe.schema import Recipe
from dgtf.runs import Run
from dgtf.training.planning.provenance import is_confirmed
from dgtf.training.planning.request import keep_precision, recipe_changes

log = logging.getLogger(__name__)

BAD_INPUT, _INTERRUPTED = 2, 130
STOPPED = "Stopped. Run the same command again to go on."


@dataclass
class Job:
    """One of several threads that launch runs side by side. Another thread can stop it."""

    environment: dict[str, str]
    label: str = ""  # Stands before its run's messages.
    child: subprocess.Popen | None = None
    is_stopped: bool = False

    def stop(self) -> None:
        self.is_stopped = True
        if self.child:
            self.child.terminate()

    def adopt(self, child: subprocess.Popen) -> None:
        self.child = child
        if self.is_stopped:
            child.terminate()


def launch(recipe_file: Path, out: Path, flags: Sequence[str], imports: Sequence[str], job: Job | None = None) -> int:
    """Runs or resumes `dgtf train`, and gives its exit status. A signal to stop is passed on, so it saves."""
    options = [f"--recipe={recipe_file}", f"--out={out}", "--resume", *flags, *(f"--import={name}" for name in imports)]
    # -P: a `dgtf` folder in the working directory must not stand in for the installed package.
    command = [sys.executable, "-P", "-m", "dgtf", "train", *options]
    said = (
        None if progress.is_drawn.get() and not job else subprocess.PIPE
    )  # Alone on a terminal, it draws its progress.
    job = job or Job({})
    alone = {name: value for name, value in os.environ.items() if name != "TF_CONFIG"}  # A study shares whole runs.
    child = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=said, env=alone | job.environment, text=True, errors="replace"
    )
    job.adopt(child)
    with child, interrupted_by_sigterm():
        try:
            if child.stderr:
                _relay(child.stderr, job.label)
            if (status := child.wait()) in (_INTERRUPTED, -signal.SIGINT) or (status and job.is_stopped):
                raise KeyboardInterrupt
        except KeyboardInterrupt:
            child.terminate()
            child.communicate()
            raise KeyboardInterrupt(STOPPED) from None
    if status == -9:
        log.warning(
            "%sThe run was killed. If memory ran out, lower %strain.batch_size or data.image_size.",
            job.label,
            "--jobs, " if job.label else "",
        )
    return status


@contextmanager
def interrupted_by_sigterm() -> Iterator[None]:
    """As by Ctrl-C. Signals reach only the main thread."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def check_images_unchanged(run: Run, data: str, stamp: str, imports: Sequence[str]) -> None:
    """Refuses to go on with a study whose finished `run` had other images than `data` has now."""
    if not run.split_file.exists() or is_confirmed(run, stamp):
        return
    # Resuming a finished run compares them. In this process, TensorFlow would take the GPU from the runs to come.
    log.info("Comparing the images with those of %s.", run.path)
    if launch(run.recipe_file, run.path, [f"--data={data}"] if data else [], imports):
        raise InputError(f"The result in {run.path} may not hold for these images, for the reason above.")


def _relay(lines: Iterable[str], label: str) -> None:
    """A child's messages become this process's logs, at the level that they had."""
    lines = iter(lines)
    for line in lines:
        if line.startswith(("Error: ", "Traceback ")):
            log.error("%s%s", label, "".join([line.removeprefix("Error: "), *lines]).rstrip())
        else:
            level = logging.WARNING if line.startswith("Warning: ") else logging.INFO
            log.log(level, "%s%s", label, line.removeprefix("Warning: ").rstrip())


def needed_imports(recipes: Iterable[Recipe]) -> list[str]:
    """The user's modules that registered these recipes' methods and backbones, as `--import` takes them."""
    # Whoever registered a backbone has imported that table. Nobody else should wait for TensorFlow.
    backbones = getattr(sys.modules.get("dgtf.networks.backbones"), "BACKBONES", {})
    homes = {}
    for recipe in recipes:
        methods = [each.name for each in (recipe.method, getattr(recipe.method, "base", None)) if each]
        makers = {
            **{name: REGISTERED.get(name) for name in methods},
            recipe.model.backbone: backbones.get(recipe.model.backbone),
        }
        homes.update({maker.__module__: name for name, maker in makers.items() if maker})
    if "__main__" in homes:
        raise InputError(
            f"Each run of a study is its own process, which cannot see '{homes['__main__']}' in your script or "
            "notebook. Register it in a module, and import that."
        )
    own = [name for name in homes if not name.startswith("dgtf.")]
    return [name if "." in name else _file_or_name(name) for name in own]


def _file_or_name(module: str) -> str:
    """A lone file may have been found through a script's folder, which a child does not search."""
    path = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    return str(path) if path.name == f"{module}.py" else module


def pin_recipe(path: Path, recipe: Recipe, *, has_results: bool) -> None:
    """Stores a study's recipe, so that results of two different ones are never mixed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.parent / ".lock"):
        if has_results and path.exists():
            refuse_to_go_on(read_table(path), path.parent)
            pinned = load_recipe(path)
            recipe = keep_precision(pinned, recipe)
            changes = recipe_changes(pinned, recipe, free=("data.target", "train.seed"))
            if changes:
                raise InputError(
                    f"{path.parent} holds runs of another recipe:{changes}\n"
                    f"Go on with --recipe {path}, or choose another --out."
                )
        files.write_text(path, recipe.to_toml())
