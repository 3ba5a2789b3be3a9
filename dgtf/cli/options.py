"""The options that several commands share."""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

import click

from dgtf.errors import InputError
from dgtf.quiet import start_tensorflow

_IMPORTED = "dgtf.imported"
_OWN_AIM = "yes"


def _import_modules(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> None:
    context.meta[_IMPORTED] = names
    for name in names:
        start_tensorflow()
        is_file = name.endswith(".py")
        sys.path.insert(0, str(Path(name).resolve().parent if is_file else Path.cwd()))
        module = Path(name).stem if is_file else name
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(f"Cannot import '{name}': {error}. Give a module's name, or a .py file.") from None


def imported() -> tuple[str, ...]:
    """What `--import` named, for the processes that a command starts."""
    return click.get_current_context().meta[_IMPORTED]


def _parse_overrides(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    from dgtf.recipe.loading import parse_override

    return dict(map(parse_override, texts))


def _parse_aim(context: click.Context, option: click.Parameter, text: str | None) -> bool | float:
    if text is None or text == _OWN_AIM:
        return text is not None
    from dgtf.evaluation.abstention import checked_aim

    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        raise InputError(f"--abstain takes an accuracy, such as 95%; got '{text}'. Put the images before it.") from None
    return checked_aim(round(number / 100, 9) if number > 1 or text.endswith("%") else number)


imports = click.option(
    "--import",
    "imports",
    metavar="MODULE",
    multiple=True,
    expose_value=False,
    callback=_import_modules,
    help="A module or .py file that registers your own methods, backbones or layers.",
)
overrides = click.option(
    "--set",
    "overrides",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_overrides,
    help="Change one key of the recipe, as in train.batch_size=24.",
)
recipe = click.option("--recipe", metavar="NAME|FILE", required=True, help="See `dgtf recipes`.")
data = click.option("--data", metavar="PATH", help="A folder, manifest, list, Parquet file, archive or tfds:NAME.")
moved_data = click.option("--data", metavar="PATH", help="Where the run's images are, if they have moved.")
steps = click.option("--steps", type=int, help="Train this many steps, and scale the schedules to fit.")
image_folder = click.option(
    "--images", "image_folder", metavar="DIR", help="Where a manifest's ids lie, or a pattern: 'DIR/{id}.png'."
)
older_data = click.option(
    "--data", metavar="PATH", help="An older run's images, if they have moved; for a lone .keras file, held-out ones."
)
timeout = click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), default=30.0, help="Seconds to wait for a server's answer."
)
abstain = click.option(
    "--abstain",
    metavar="[ACCURACY]",
    is_flag=False,
    flag_value=_OWN_AIM,
    callback=_parse_aim,
    help="Answer only where this share of the answers is right: 95% if none is given.",
)
carried_aim = click.option(
    "--abstain",
    metavar="ACCURACY",
    default="95%",
    show_default=True,
    callback=_parse_aim,
    help="Carry the confidence threshold at which this share of the answers is right.",
)
