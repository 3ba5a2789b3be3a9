"""One whole run: from a recipe, through its plan, to a finished run folder."""

import logging
from contextlib import closing
from typing import Any

import tensorflow as tf

from dgtf.data.index import Index
from dgtf.data.opening import open_data
from dgtf.errors import InputError, abridge
from dgtf.findings import findings_in, warn_of
from dgtf.recipe.schema import Recipe
from dgtf.runs import Run
from dgtf.text import metric_name
from dgtf.training.hardware import devices, memory
from dgtf.training.hardware.workers import Workers
from dgtf.training.planning import provenance
from dgtf.training.planning.plan import Plan, make_plan
from dgtf.training.planning.request import check_folder, check_same_recipe, keep_precision, stored_recipe
from dgtf.training.recording import Recorder
from dgtf.training.sources import recorded_now
from dgtf.training.trainer import Trainer

log = logging.getLogger(__name__)


def run_recipe(recipe: Recipe, run: Run, *, resume: bool, exports: bool = True) -> dict[str, Any]:
    """Gives the content of the run's `result.json`, on every worker."""
    workers = Workers(devices.current_strategy())
    if workers.count > 1 and tf.distribute.has_strategy():
        raise InputError("Call dgtf.train outside the strategy's scope: it joins the workers of TF_CONFIG itself.")
    with workers.together(), memory.explained(recipe):
        workers.on_chief(check_folder, run, resume=resume)
        record = workers.on_chief(provenance.stored_split, run)
        index = provenance.as_first_listed(open_data(recipe.data.path, recipe.data.dataset), record)
        plan = _agree_on_plan(recipe, index, run, record, workers)
        stamp = workers.on_chief(provenance.data_stamp, index)  # Before any image is read.
        result = workers.on_chief(_earlier_result, run, plan, index, stamp)
        result = result or _carry_out(plan, index, run, workers, resume=resume, exports=exports)
        workers.on_chief(provenance.confirm, run, stamp)
        return result


def _agree_on_plan(recipe: Recipe, index: Index, run: Run, record: dict[str, Any] | None, workers: Workers) -> Plan:
    stored = workers.on_chief(stored_recipe, run)
    earlier = Recipe.parse(stored) if stored else None
    # A run keeps the precision that it began with, on whatever machine it goes on.
    recipe = keep_precision(earlier, recipe) if earlier else recipe
    recipe = recipe.settled(train={"precision": workers.on_chief(devices.choose_precision, recipe.train.precision)})
    if stored and not recipe.train.gpus:
        recipe = recipe.settled(train={"gpus": devices.gpus_to_resume_on(stored)})
    replicas = devices.current_strategy(recipe.train.gpus).num_replicas_in_sync
    plan = make_plan(recipe, index, replicas=replicas, earlier=earlier, record=record)
    workers.check_same("recipes", {**plan.recipe.settled(data={"path": ""}).values(), "name": ""})
    workers.check_same("domains or classes", [plan.sources.domains, plan.sources.classes])
    if earlier:
        check_same_recipe(run, earlier, plan.recipe)
    return plan


def _earlier_result(run: Run, plan: Plan, index: Index, stamp: str) -> dict[str, Any] | None:
    if not run.is_finished:
        return None
    if not provenance.is_confirmed(run, stamp):
        provenance.check_same_images(run, recorded_now(plan, index))
    log.info("%s has already finished.", run.path)
    warn_of(findings_in(run.result))
    return run.result


def _carry_out(plan: Plan, index: Index, run: Run, workers: Workers, *, resume: bool, exports: bool) -> dict[str, Any]:
    trainer = Trainer(plan)
    workers.check_same("images", [trainer.train.checksum, trainer.validation.checksum])
    _announce(trainer)
    with closing(Recorder(run, trainer)) as recorder:
        if result := workers.on_chief(recorder.begin, resume=resume):
            return result
        if workers.is_chief:
            trainer.fit(run.checkpoints, recorder.log)
        else:
            trainer.fit()
        return workers.on_chief(recorder.finish, index, exports=exports)


def _announce(trainer: Trainer) -> None:
    plan, recipe, sources = trainer.plan, trainer.recipe, trainer.plan.sources
    shared = f" over {plan.replicas} replicas" if plan.replicas > 1 else ""
    few = f", from {plan.domains_per_step} domains each" if plan.domains_per_step < len(sources.domains) else ""
    steps = f"{recipe.train.steps} steps of {recipe.train.batch_size}{shared}{few}"
    sealed = ("The target, {}, stays" if len(plan.targets) == 1 else "The targets, {}, stay") + " sealed until the end."
    log.info(
        f"Training {recipe.name} on {abridge(sources.domains, 8)}: {len(trainer.train)} images, "
        f"{len(sources.classes)} classes, {'a fit of the last layer alone' if recipe.train.probe_only else steps}. "
        f"The {recipe.model.backbone} starts from {recipe.model.weights or 'random weights'}, "
        f"and is judged by {metric_name(recipe.train.metric)}. "
        + (sealed.format(abridge(plan.targets, 8)) if plan.targets else "No domain is held out.")
    )
    if sources.split_by_dgtf:
        log.info("The data names no validation images, so dgtf split off %d itself.", len(trainer.validation))
