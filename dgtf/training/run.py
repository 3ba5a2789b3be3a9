"""One whole run: from a recipe to a finished run folder."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dgtf import files
from dgtf.data.opening import open_data
from dgtf.data.protocol import find_target, select_sources, test_rows
from dgtf.errors import InputError
from dgtf.recipe.loading import RecipeLike, load_recipe
from dgtf.runs import Run
from dgtf.training import devices
from dgtf.training.recording import Recorder
from dgtf.training.request import check_folder, check_same_recipe, default_folder, has_progress, requested_recipe
from dgtf.training.trainer import Trainer, resolve

log = logging.getLogger(__name__)


def train(
    recipe: RecipeLike,
    *,
    data: str | Path | None = None,
    target: str | None = None,
    seed: int | None = None,
    steps: int | None = None,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
) -> dict[str, Any]:
    """Runs a recipe as `dgtf train` does, and returns the content of the run's `result.json`.

    Example:
        result = dgtf.train("pacs_vdn", target="photo", out="runs/photo", overrides={"train.batch_size": 48})
    """
    recipe = requested_recipe(recipe, overrides, data=data, target=target, seed=seed, steps=steps)
    run = Run(Path(out).expanduser() if out else default_folder(recipe))
    check_folder(run, resume=resume)
    index = open_data(recipe.data.path, recipe.data.dataset)
    target, sources = find_target(index, recipe.data), select_sources(index, recipe.data)
    recipe = load_recipe(recipe, {"data.target": target or "none"})
    recipe = resolve(recipe, sources, devices.current_strategy().num_replicas_in_sync)
    if has_progress(run):
        check_same_recipe(run, recipe)
    if run.is_finished:
        log.info("%s has already finished.", run.path)
        return run.result

    trainer = Trainer(recipe, sources)
    log.info(
        f"Training {recipe.method.name} on {', '.join(sources.domains)}: {len(trainer.train)} images, "
        f"{len(sources.classes)} classes, {recipe.train.steps} steps of {recipe.train.batch_size}. "
        + (f"The target, {target}, stays sealed until the end." if target else "No domain is held out.")
    )
    if sources.split_by_dgtf:
        log.info("The data names no validation images, so dgtf split off %d itself.", len(trainer.validation))

    run.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run.path / ".lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another process is training in {run.path}. Wait for it, or choose another --out.") from None
    with lock:
        check_folder(run, resume=resume)  # Again, now that no other process can change it.
        if not run.is_finished:
            recorder = Recorder(run, trainer, split_by_dgtf=sources.split_by_dgtf)
            recorder.begin()
            trainer.restore(run.checkpoints)
            trainer.fit(run.checkpoints, recorder.log)
            recorder.finish(test_rows(index, target) if target else None)
            files.remove(run.checkpoints)
    return run.result
