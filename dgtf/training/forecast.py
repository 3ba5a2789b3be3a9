"""How long a run will take, and what to run instead if that is too long."""

import logging

from dgtf.recipe import catalogue
from dgtf.recipe.schema import Recipe
from dgtf.text import duration

log = logging.getLogger(__name__)

_HOUR, _DAY = 3600, 24 * 3600


def can_tell(steps: int, seconds: float) -> bool:
    """Ten steps take in the updates that a method makes only now and then. Slow steps cannot wait for that."""
    return (steps >= 10 and seconds >= 2) or seconds >= 60


def announce(recipe: Recipe, step: int, step_seconds: float, *, on_cpu: bool) -> None:
    left = (recipe.train.steps - step) * step_seconds
    log.info("Steps take %.2g s each, so expect about %s more, plus validation.", step_seconds, duration(left))
    if on_cpu and left > _DAY:
        steps = max(1, int(float(f"{_HOUR / step_seconds:.2g}")))
        smaller = _sized_for_cpu(recipe)
        log.warning(
            f"On this CPU, {recipe.name} needs about {duration(left)}. For a run of about an hour, stop it and add "
            f"--steps {steps} with a new --out" + (f", or use --recipe {smaller}." if smaller else ".")
        )


def _sized_for_cpu(recipe: Recipe) -> str | None:
    family = "custom" if recipe.data.dataset == "own" else recipe.data.dataset
    names = (f"{recipe.name}_cpu", f"{family}_{recipe.method.name}_cpu", f"{family}_best_cpu")
    return next((name for name in names if catalogue.pieces(name) and name != recipe.name), None)
