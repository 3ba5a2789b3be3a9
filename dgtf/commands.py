"""What the commands do, as functions that return their results and print nothing.

Each imports its work late: a recipe's mistakes are reported before TensorFlow loads, and a sweep that trains
never loads it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dgtf.data.readers.memory import Data, address_of
from dgtf.errors import InputError
from dgtf.recipe.loading import RecipeLike
from dgtf.recipe.schema import EVERY_TARGET
from dgtf.runs import Run
from dgtf.training.planning.request import default_folder, requested_recipe

if TYPE_CHECKING:
    from PIL import Image


def train(
    recipe: RecipeLike,
    *,
    data: Data | None = None,
    target: str | Sequence[str] | None = None,
    seed: int | None = None,
    steps: int | None = None,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
) -> dict[str, Any]:
    """Runs a recipe as `dgtf train` does, and returns the content of the run's `result.json`.

    `data` is a path, or rows with a manifest's columns, such as a list of dictionaries or a DataFrame.
    `target` is a domain, a list of domains to hold out together, or "none". With "all", each domain is
    held out in turn, and the result is that of `dgtf.sweep`.

    Example:
        result = dgtf.train("pacs_vdn", target="photo", out="runs/photo", overrides={"train.batch_size": 48})
    """
    recipe = requested_recipe(recipe, overrides, data=data, target=target, seed=seed, steps=steps)
    out = Path(out).expanduser() if out else default_folder(recipe)
    if recipe.data.target == EVERY_TARGET:
        return sweep(recipe, out=out, seeds=[recipe.train.seed])
    from dgtf.training.run import run_recipe

    return run_recipe(recipe, Run(out), resume=resume)


def sweep(
    recipes: RecipeLike | Iterable[RecipeLike],
    *,
    out: str | Path,
    data: Data | None = None,
    targets: str | Iterable[str] = (),
    seeds: Iterable[int] = (0, 1, 2),
    steps: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    variants: str | Path | None = None,
    baseline: str | None = None,
    jobs: int | None = None,
    imports: Sequence[str] = (),
) -> dict[str, Any]:
    """Compares recipes as `dgtf sweep` does, with each domain held out in turn. Call it again to go on.

    Each run is a process of its own. It imports the modules that registered the recipe's method and
    backbone, or else those that `imports` names. `jobs` of them go on at a time: by default one for each GPU, or
    else for each core, as far as memory allows.

    The result has the `table` (rows of text, the header first) with its `notes`, the `answer` in words, the
    `recommended` recipe and the `command` that trains it on all domains (or None), each finished run's result
    in `runs`, and the runs that `failed`.

    Example:
        print(dgtf.sweep(["pacs_erm_cpu", "pacs_vdn_cpu"], out="runs/study")["answer"])
    """
    from dgtf.experiments.launching import needed_imports
    from dgtf.experiments.summary import Summary
    from dgtf.experiments.sweep import Sweep, plan_sweep, run_cells, vary

    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise InputError(f"jobs must be a whole number from 1; got {jobs!r}.")
    names = [recipes] if isinstance(recipes, RecipeLike) else recipes
    data = None if data is None else address_of(data)
    loaded = [requested_recipe(name, overrides, data=data, steps=steps) for name in names]
    if variants:
        loaded = [varied for recipe in loaded for varied in vary(recipe, str(variants))]
    chosen = [name for name in ([targets] if isinstance(targets, str) else targets) if name != EVERY_TARGET]
    out, imports = Path(out).expanduser(), imports or needed_imports(loaded)
    planned, cells = plan_sweep(out, loaded, list(seeds), chosen, baseline, imports)
    try:
        failed = run_cells(planned, cells, loaded, imports, jobs)
    finally:
        summary = Summary(Sweep.open(out))
        summary.write()
    return {**summary.outcome(), "failed": list(map(str, failed))}


def tune(
    recipe: RecipeLike,
    *,
    out: str | Path,
    data: Data | None = None,
    target: str | Sequence[str] | None = None,
    trials: int = 20,
    steps: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    imports: Sequence[str] = (),
) -> dict[str, Any] | None:
    """Searches for better settings as `dgtf tune` does, and never reads `target`. Call it again to go on.

    The result has the best trial's `values` and `score`, the `findings` of its runs, the number of `trials`, and the
    `recipe` file with those values. A worker of a distributed search gets None. `imports` is as for `dgtf.sweep`.

    Example:
        dgtf.train(dgtf.tune("pacs_vdn_cpu", target="sketch", out="runs/search")["recipe"])
    """
    recipe = requested_recipe(recipe, overrides, data=data, target=target, steps=steps)
    if trials < 1:
        raise InputError(f"trials must be at least 1; got {trials}.")
    from dgtf.experiments.launching import needed_imports
    from dgtf.experiments.tuning import search

    return search(recipe, Path(out).expanduser(), trials, imports or needed_imports([recipe]))


def check_data(data: Data) -> dict[str, Any]:
    """Looks for what would stop training or make its scores mislead, as `dgtf data check` does.

    The result has the `counts` of images by domain and then class, the `findings`, and a contact `sheet`
    as a Pillow image, which is None if no image can be read.

    Example:
        for finding in dgtf.check_data("images")["findings"]:
            print(finding["summary"], finding["details"])
    """
    from dgtf.data.checks import check
    from dgtf.data.opening import open_data

    index = open_data(address_of(data))
    report = check.check_data(index)
    by_domain = zip(index.domain_names, report.counts.T.tolist(), strict=True)
    return {
        "counts": {domain: dict(zip(report.classes, counts, strict=True)) for domain, counts in by_domain},
        "findings": list(map(asdict, report.findings)),
        "sheet": report.sheet,
    }


def preview(
    recipe: RecipeLike, *, data: Data | None = None, overrides: Mapping[str, Any] | None = None
) -> "Image.Image":
    """What a recipe's `[data]` keys do to some of its source images, as `dgtf data preview` draws it.

    Example:
        dgtf.preview("custom_microscopy", data="images").save("preview.png")
    """
    recipe = requested_recipe(recipe, overrides, data=data)
    from dgtf.training.building import augmentation

    return augmentation.preview(recipe)


def doctor() -> dict[str, Any]:
    """Examines this installation as `dgtf doctor` does, and takes a few steps of ERM, VDN and AugLearn.

    The result has the `facts` as text by name, the `problems`, each with a `summary` and a `remedy`, and
    `can_train`, which is false if one of them would stop a run or spoil it.

    Example:
        for problem in dgtf.doctor()["problems"]:
            print(problem["summary"], problem["remedy"])
    """
    from dgtf.installation.doctor import examine

    return asdict(examine())


def register_tfds() -> list[str]:
    """Lets `tfds.load` serve the five benchmarks, and gives their names. It needs the `tfds` extra."""
    from dgtf.data.known import tfds_builders

    return tfds_builders.register_tfds()
