"""A recipe and an index, resolved once into everything that training is handed. No TensorFlow."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dgtf.data.checks.inspection import name_findings
from dgtf.data.index import Index
from dgtf.data.protocol import Sources, find_targets, select_sources
from dgtf.errors import InputError
from dgtf.findings import Finding
from dgtf.recipe.schema import Recipe, target_text

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """`recipe` has the batch size, the length and the targets' spelling that this data makes of it."""

    recipe: Recipe
    sources: Sources
    targets: list[str]  # Their names, and none of their rows.
    replicas: int
    findings: list[Finding]  # What the sources' names give away. `load_sources` looks at their pixels.
    record: Mapping[str, Any] | None = None  # The sources' part of `split.json`, if the run has begun.

    @property
    def domains_per_step(self) -> int:
        count = len(self.sources.domains)
        return min(self.recipe.train.domains_per_step or count, count)


def make_plan(
    recipe: Recipe,
    index: Index,
    *,
    replicas: int = 1,
    earlier: Recipe | None = None,
    record: Mapping[str, Any] | None = None,
) -> Plan:
    """`earlier` and `record` are the stored recipe and split of the run that this one goes on with."""
    targets, sources, train = find_targets(index, recipe.data), select_sources(index, recipe.data), recipe.train
    count = len(sources.domains)
    recipe.method.check_domains(count)
    findings = _check_names(recipe, sources, has_begun=earlier is not None)
    setting = train.domains_per_step or (
        earlier.train.domains_per_step if earlier else _few_if_crowded(recipe, count, train.batch_size // replicas)
    )
    drawn = min(setting or count, count)
    _check_batch(recipe, drawn, replicas, has_begun=earlier is not None)
    batch_size = train.batch_size // (drawn * replicas) * drawn * replicas
    steps = train.steps or (0 if train.probe_only else math.ceil(train.epochs * len(sources.train) / batch_size))
    resolved = recipe.settled(
        data={"target": target_text(targets)},
        train={"batch_size": batch_size, "steps": steps, "domains_per_step": setting},
    )
    sealed = record and {key: value for key, value in record.items() if key not in ("target", "overlap")}
    return Plan(resolved, sources, targets, replicas, findings, sealed)


def _check_names(recipe: Recipe, sources: Sources, *, has_begun: bool) -> list[Finding]:
    findings = name_findings(sources.train, sources.validation)
    if (refusal := next((each for each in findings if each.stops_training), None)) and not has_begun:
        raise InputError(refusal.summary)
    # A benchmark is scored as it is published.
    is_met = recipe.data.dataset != "own" or (recipe.data.balance_classes and recipe.train.metric != "accuracy")
    return [each for each in findings if not (each.kind == "imbalance" and is_met)]


def _few_if_crowded(recipe: Recipe, domains: int, batch_size: int) -> int:
    """0, for all of them, while each gets two images. Else about as many domains as images of each."""
    few = max(2, recipe.method.min_domains, math.isqrt(batch_size))
    is_crowded = batch_size < domains or 2 * few <= batch_size < 2 * domains
    return few if is_crowded and few < domains else 0


def _check_batch(recipe: Recipe, drawn: int, replicas: int, *, has_begun: bool) -> None:
    method, batch_size = recipe.method, recipe.train.batch_size
    if drawn < method.min_domains:
        raise InputError(
            f"train.domains_per_step = {drawn} is too few for '{method.name}'. Set it to {method.min_domains} or more."
        )
    wanted = max(getattr(each, "images_per_domain", 1) for each in (method, getattr(method, "base", None)))
    if batch_size >= wanted * drawn * replicas:
        return
    images = "an image" if wanted == 1 else f"the {wanted} images that '{method.name}' needs"
    each = f" on each of {replicas} replicas" if replicas > 1 else ""
    problem = f"train.batch_size = {batch_size} cannot hold {images} from each of {drawn} source domains{each}."
    if not has_begun or batch_size < drawn * replicas:
        raise InputError(f"{problem} Set it to {wanted * drawn * replicas} or more.")
    log.warning("%s The run goes on as it began, with a penalty of zero. Start a new one instead.", problem)
