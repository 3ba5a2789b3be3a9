"""One whole run: from a recipe to a finished run folder."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import tensorflow as tf
from filelock import AcquireReturnProxy, FileLock, Timeout

from dgtf import files
from dgtf.data.opening import open_data
from dgtf.data.protocol import Sources, find_target, select_sources, test_rows
from dgtf.errors import InputError
from dgtf.recipe.loading import RecipeLike, load_recipe
from dgtf.recipe.schema import Recipe
from dgtf.runs import Run
from dgtf.training import devices
from dgtf.training.recording import Recorder
from dgtf.training.request import (
    check_folder,
    check_same_recipe,
    default_folder,
    has_progress,
    keep_precision,
    requested_recipe,
)
from dgtf.training.trainer import Trainer, resolve
from dgtf.training.workers import Workers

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
    workers = Workers(devices.current_strategy())
    if workers.count > 1 and tf.distribute.has_strategy():
        raise InputError("Call dgtf.train outside the strategy's scope: it joins the workers of TF_CONFIG itself.")
    with workers.together():
        return _train(recipe, run, workers, resume)


def _train(recipe: Recipe, run: Run, workers: Workers, resume: bool) -> dict[str, Any]:
    workers.on_chief(lambda: check_folder(run, resume=resume))
    index = open_data(recipe.data.path, recipe.data.dataset)
    target, sources = find_target(index, recipe.data), select_sources(index, recipe.data)
    precision = workers.on_chief(lambda: _precision(run, recipe))
    recipe = load_recipe(recipe, {"data.target": target or "none", "train.precision": precision})
    recipe = resolve(recipe, sources, devices.current_strategy().num_replicas_in_sync)
    workers.check_same("recipes", load_recipe(recipe, {"data.path": "", "name": ""}).values())
    workers.check_same("domains or classes", [sources.domains, sources.classes])
    if result := workers.on_chief(lambda: _earlier_result(run, recipe)):
        return result

    trainer = Trainer(recipe, sources)
    workers.check_same("images", [trainer.train.checksum, trainer.validation.checksum])
    _announce(trainer, sources, target)
    recorder = Recorder(run, trainer, split_by_dgtf=sources.split_by_dgtf)

    def begin() -> dict[str, Any] | None:
        held.enter_context(_lock(run))
        check_folder(run, resume=resume)  # Again, now that no other process can change it.
        if run.is_finished:
            return run.result
        recorder.begin()
        trainer.restore(run.checkpoints)
        return None

    def finish() -> dict[str, Any]:
        recorder.finish(test_rows(index, target) if target else None)
        files.remove(run.checkpoints)
        return run.result

    with ExitStack() as held:
        if result := workers.on_chief(begin):
            return result
        if workers.is_chief:
            trainer.fit(run.checkpoints, recorder.log)
        else:
            trainer.fit()
        return workers.on_chief(finish)


def _precision(run: Run, recipe: Recipe) -> str:
    """A run keeps the precision that it began with, on whatever machine it goes on."""
    if has_progress(run):
        recipe = keep_precision(load_recipe(run.recipe_file), recipe)
    return devices.choose_precision(recipe.train.precision)


def _earlier_result(run: Run, recipe: Recipe) -> dict[str, Any] | None:
    if has_progress(run):
        check_same_recipe(run, recipe)
    if not run.is_finished:
        return None
    log.info("%s has already finished.", run.path)
    return run.result


def _announce(trainer: Trainer, sources: Sources, target: str | None) -> None:
    recipe = trainer.recipe
    shared = f" over {trainer.replicas} replicas" if trainer.replicas > 1 else ""
    log.info(
        f"Training {recipe.method.name} on {', '.join(sources.domains)}: {len(trainer.train)} images, "
        f"{len(sources.classes)} classes, {recipe.train.steps} steps of {recipe.train.batch_size}{shared}. "
        + (f"The target, {target}, stays sealed until the end." if target else "No domain is held out.")
    )
    if sources.split_by_dgtf:
        log.info("The data names no validation images, so dgtf split off %d itself.", len(trainer.validation))


def _lock(run: Run) -> AcquireReturnProxy:
    run.path.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(run.path / ".lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another process is training in {run.path}. Wait for it, or choose another --out.") from None
