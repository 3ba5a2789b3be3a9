"""`dgtf train`, `dgtf recipes` and `dgtf doctor`."""

from pathlib import Path
from typing import Any

import click

from dgtf.cli import options, terminal
from dgtf.cli.experiments import show_sweep
from dgtf.errors import RunError
from dgtf.quiet import start_tensorflow
from dgtf.text import metric_name, percent


@click.command()
@options.recipe
@options.data
@click.option(
    "--target", metavar="DOMAIN|all|none", help="What to hold out: a domain, several as A,B, each in turn, or none."
)
@click.option("--seed", type=int)
@options.steps
@click.option("--out", metavar="RUN", type=Path, help="The run folder.  [default: runs/RECIPE_TARGET_seedN]")
@options.overrides
@click.option("--resume", is_flag=True, help="Go on from the run folder's newest checkpoint.")
@options.imports
def train(recipe: str, out: Path | None, overrides: dict[str, Any], resume: bool, **flags: Any) -> None:
    """Train a recipe, test it on the held-out domain, and export it."""
    from dgtf import commands, destinations
    from dgtf.findings import UNTRAINED, findings_in
    from dgtf.recipe.schema import EVERY_TARGET
    from dgtf.training.planning.request import default_folder, requested_recipe

    requested = requested_recipe(recipe, overrides, **flags)
    out = out or default_folder(requested)
    if requested.data.target == EVERY_TARGET:
        destinations.check_file(out / "report.html", destinations.REPORT)
        show_sweep(
            commands.sweep(requested, out=out, seeds=[requested.train.seed], imports=options.imported()),
            out,
            advise=False,
        )
        start_tensorflow()
        from dgtf.experiments.reporting import report

        terminal.say(f"The report is {report(out)}.")
        return
    from dgtf.settings.cluster import worker_count

    place = f"{out} on the chief" if worker_count() > 1 else out
    start_tensorflow()
    result = commands.train(requested, out=out, resume=resume)
    show_scores(result["domains"])
    metric = result["metric"]
    tested = f", target {result['target']} {percent(result[f'target_{metric}'])}" if result["target"] else ""
    terminal.say(f"{metric_name(metric).capitalize()}: validation {percent(result[f'val_{metric}'])}{tested}.")
    if findings_in(result, *UNTRAINED):
        terminal.say("This model diverged or stayed at chance: do not use it.")
    for picture in sorted(out.glob("*.png")):
        terminal.say(f"See what the method draws in {picture}.")
    terminal.say(f"The run is in {place}, and its SavedModel in {out / 'savedmodel' / '1'}.")


def show_scores(domains: dict[str, dict[str, Any]]) -> None:
    names = ("accuracy", "balanced_accuracy", "calibration_error")
    terminal.table(
        ["Domain", "Images", "Accuracy", "Balanced", "Calibration error"],
        (
            [
                f"{name} ({scores['role']})" if "role" in scores else name,
                scores["images"],
                *(percent(scores[key]) for key in names),
            ]
            for name, scores in domains.items()
        ),
    )


@click.command()
@click.argument("name", required=False)
@options.overrides
@options.imports
def recipes(name: str | None, overrides: dict[str, Any]) -> None:
    """List the built-in recipes, or show one with every value."""
    from dgtf.recipe import catalogue
    from dgtf.recipe.loading import load_recipe

    if name:
        terminal.say(load_recipe(name, overrides).to_toml())
        return
    terminal.table(
        ["Start from", "What it is"], ([n, catalogue.summary(n)] for n in catalogue.STARTERS), text_columns=2
    )
    terminal.say("\nAny DATA_METHOD is a recipe too, such as custom_dsu or pacs_mixstyle_auglearn_f.")
    terminal.say(f"Data:    {', '.join(catalogue.data_sets())}")
    terminal.say(f"Methods: {', '.join(sorted(catalogue.additions()))}")
    terminal.say(f"\nOthers:  {', '.join(catalogue.others())}")
    terminal.say("`dgtf recipes NAME` shows one with every value.")


@click.command()
def doctor() -> None:
    """Check that this installation can train, and print what a bug report needs."""
    from dgtf import commands

    found = commands.doctor()
    width = max(map(len, found["facts"]))
    for name, fact in found["facts"].items():
        terminal.say(f"{name:{width}}  {fact}")
    for problem in found["problems"]:
        terminal.say(f"\nProblem: {problem['summary']}\nRemedy: {problem['remedy']}")
    if not found["can_train"]:
        raise RunError("dgtf cannot train reliably here. Each problem above has its remedy.")
    terminal.say("\ndgtf can train here.")
