"""What can be checked about a run before TensorFlow is needed: its recipe, its data and its folder."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dgtf import destinations
from dgtf.data.readers.memory import Data, address_of
from dgtf.errors import InputError
from dgtf.migration.recipes import refuse_to_go_on, upgraded
from dgtf.recipe.loading import RecipeLike, flatten, load_recipe, locate
from dgtf.recipe.schema import Recipe
from dgtf.runs import Run

_SPLIT = destinations.Kind.starting("a split", r'\{\s*"format": \d+,\s*"root": ')


def requested_recipe(
    recipe: RecipeLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    data: Data | None = None,
    target: str | Sequence[str] | None = None,
    seed: int | None = None,
    steps: int | None = None,
) -> Recipe:
    if steps is not None and steps < 1:
        raise InputError(f"--steps must be at least 1; got {steps}.")
    path = data if data is None or isinstance(data, str) else address_of(data)
    flags = {"data.path": path, "data.target": target, "train.seed": seed, "train.steps": steps}
    loaded = load_recipe(recipe, {**(overrides or {}), **{key: v for key, v in flags.items() if v is not None}})
    return loaded.settled(data={"path": locate(loaded.data.path)}) if loaded.data.path else loaded


def folder_name(name: str) -> str:
    """A user's name for something, made safe as one part of a path."""
    return re.sub(r"[^\w.+-]+|^[.-]", "_", name)


def default_folder(recipe: Recipe) -> Path:
    return Path("runs", folder_name(f"{recipe.name}_{recipe.data.target}_seed{recipe.train.seed}"))


def final_command(recipe_file: Path) -> str:
    """The command that trains a recipe on every domain, for shipping."""
    return shlex.join(["dgtf", "train", f"--recipe={recipe_file}", "--target=none", "--out=runs/final"])


def check_folder(run: Run, *, resume: bool) -> None:
    """Refuses to overwrite anything but a run that failed before its first checkpoint."""
    destinations.check_folder(run.path, shared=True)
    has_begun = run.split_file.is_file() and _SPLIT.recognises(run.split_file)  # It is a run's first file.
    others = [path for path in run.path.glob("[!.]*") if not (has_begun and path == run.split_file)]
    if others and not (has_begun and run.recipe_file.exists()):
        raise InputError(f"{run.path} holds other files. Give --out a new or empty folder.")
    if run.is_finished and not resume:
        raise InputError(f"{run.path} holds a finished run. Choose another --out, or delete that folder.")
    if has_progress(run) and not run.is_finished:
        refuse_to_go_on(run.recipe, run.path)
    if has_progress(run) and not resume:
        raise InputError(f"{run.path} holds an unfinished run. Add --resume to go on, or choose another --out.")


def has_progress(run: Run) -> bool:
    return run.is_finished or any(run.checkpoints.glob("step-*.npz"))


def stored_recipe(run: Run) -> dict[str, Any] | None:
    """The values that a run began with, if there is anything of it to go on from."""
    return upgraded(run.recipe, run.recipe_file) if has_progress(run) else None


def check_same_recipe(run: Run, earlier: Recipe, recipe: Recipe) -> None:
    # The data may move: its content is compared instead.
    if changes := recipe_changes(keep_precision(recipe, earlier), recipe, free=("name", "data.path")):
        raise InputError(
            f"The recipe is not the one that {run.path} began with:{changes}\n"
            f"Resume with --recipe {run.recipe_file}, or choose another --out."
        )


def keep_precision(chosen: Recipe, recipe: Recipe) -> Recipe:
    """`recipe`, with the precision and the weights' commit of `chosen`, where its own leaves them open."""
    began = re.fullmatch(r"(hf://[^@]+)@[0-9a-f]{40}", chosen.model.weights)
    if began and re.fullmatch(rf"{re.escape(began[1])}(@(?![0-9a-f]{{40}}$).+)?", recipe.model.weights):
        recipe = recipe.settled(model={"weights": chosen.model.weights})
    if recipe.train.precision != "auto":
        return recipe
    return recipe.settled(train={"precision": chosen.train.precision})


def recipe_changes(earlier: Recipe, later: Recipe, free: tuple[str, ...]) -> str:
    """A line for each difference that could change a result."""
    before, now = dict(flatten(earlier.values())), dict(flatten(later.values()))
    free = (*free, "train.checkpoint_every", "train.gpus")
    if earlier.train.select in ("last", "best"):  # The averages see the weights only between executions.
        free += ("train.steps_per_execution",)
    return "".join(
        f"\n  {key}: was {before.get(key, 'absent')!r}, now {now.get(key, 'absent')!r}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and key not in free
    )
