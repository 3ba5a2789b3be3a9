"""Follows a page of the docs as a reader would, block by block, with everything made small. See CONTRIBUTING.md."""

import os
import re
import shutil
import subprocess
import textwrap
import tomllib
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import click

import dgtf
from dgtf import cli
from dgtf.data.opening import open_data
from dgtf.experiments.sweep import plan_sweep, vary
from dgtf.recipe.loading import load_recipe
from dgtf.recipe.schema import Recipe
from dgtf.settings.models import PRETRAINED
from dgtf.training.planning.request import requested_recipe
from tests.deploy.stand_in import StandIn
from tests.helpers import command, write_domains, write_image

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "savedmodels/*.md", "docs/**/*.md")
    for path in ROOT.glob(pattern)
)
NOT_EXECUTED = {".", ".ci/run", "base64", "curl", "docker", "git", "mkdocs", "mypy", "pip", "pytest", "ruff", "tr"}
SITES = ("north", "south", "west")
STEPS = 4
TF_SERVING = "http://localhost:8501/"


class Block(NamedTuple):
    language: str
    title: str
    text: str
    line: int


def blocks(text):
    found = re.finditer(r'^( *)```(\w*)(?: title="(.+?)")?\n(.*?)^\1```$', text, re.DOTALL | re.MULTILINE)
    every = [Block(m[2], m[3] or "", textwrap.dedent(m[4]), text.count("\n", 0, m.start(4))) for m in found]
    assert 2 * len(every) == len(re.findall(r"^ *```", text, re.MULTILINE)), "A fence is open, or has other options."
    return every


def blocks_of(page):
    return blocks((ROOT / page).read_text("utf-8"))


def programs_in(script):
    """The arguments of each program that bash would start. It has no PATH, so it starts none."""
    prelude = r"""
        set -eu
        PATH=/nonexistent
        command_not_found_handle() { local IFS=$'\x1f'; printf '%s\0' "$*" >&2; }
        function . { command_not_found_handle . "$@"; }
        function .ci/run { command_not_found_handle .ci/run; }
    """
    done = subprocess.run(["bash", "-c", f"{prelude}\n{script}\nwait"], stdin=subprocess.DEVNULL, capture_output=True)
    *calls, complaint = done.stderr.decode().split("\0")
    assert (done.returncode, complaint) == (0, "")
    return [call.split("\x1f") for call in calls]


def dgtf_commands(script):
    for program, *arguments in programs_in(script):
        if program == "dgtf":
            yield arguments
        elif program in ("python", "python3"):
            assert arguments[0] == "-m" or (ROOT / arguments[0]).is_file(), arguments
            if arguments[0] in ("scripts/train.py", "scripts/tune.py", "scripts/export.py"):
                yield [Path(arguments[0]).stem, *arguments[1:]]
        else:
            assert program in NOT_EXECUTED, f"{program} is neither dgtf nor in NOT_EXECUTED."


def check_command(arguments):
    """Parses it as the real command line does, and loads the recipes that it names."""
    found, arguments = cli.dgtf, list(arguments)
    while isinstance(found, click.Group) and not arguments[0].startswith("-"):
        found = found.commands[arguments.pop(0)]
    try:
        given = found.make_context(found.name, arguments).params
    except click.exceptions.Exit as answered:  # --help and --version.
        assert answered.exit_code == 0
        return
    flags = {key: given.get(key) for key in ("data", "target", "seed", "steps")}
    for name in filter(
        None, [given.get("recipe"), given.get("name"), *given.get("first", ()), *given.get("others", ())]
    ):
        if not name.startswith("runs/"):  # An earlier command would have written it.
            recipe = requested_recipe(name, given["overrides"], **flags)
            assert not given.get("variants") or vary(recipe, given["variants"])


def _sites(_):
    for name in ("band", "lymphocyte", "debris"):
        write_image(Path("north", name, "1.png"))
    for code in "125":
        write_image(Path(f"south/scans/{code}.bmp"))
    Path("south/cells.csv").write_text("cell no,code\n1,1\n2,2\n5,5\n")


def _pacs_in_tfds(reader):
    from dgtf.data.known.benchmarks import BENCHMARKS
    from dgtf.data.known.tfds_library import tfds

    reader.patch.setenv("TFDS_DATA_DIR", str(Path("tfds").resolve()))
    reader.patch.setattr(tfds.core.constants, "DATA_DIR", os.environ["TFDS_DATA_DIR"])
    reader.patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    for domain in BENCHMARKS["pacs"].domains:
        for name in "abcdefg":
            write_image(Path("tfds/downloads/manual/pacs", domain, name, "1.png"))


# What a block may assume. Each is made when a block first has its text, unless the page brings its own files.
PROVIDED = {
    '"images': lambda reader: write_domains(Path("images"), SITES, 5),
    '"photo.jpg"': lambda reader: write_image(Path("photo.jpg")),
    '"photos/"': lambda reader: write_image(Path("photos/1.jpg")),
    '"runs/final"': lambda reader: shutil.copytree(reader.finished_run, "runs/final"),
    '"models/shapes"': lambda reader: shutil.copytree(reader.finished_run / "savedmodel", "models/shapes"),
    '"models/phone/': lambda reader: dgtf.export(reader.finished_run, "models/phone", format="tflite"),
    '"south/cells.csv"': _sites,
    '"dgtf_pacs"': _pacs_in_tfds,
    "scans/001.png": lambda reader: write_image(Path("scans/001.png")),
    "< savedmodels/example.png": lambda reader: write_image(Path("savedmodels/example.png")),
}


def small_recipe(*arguments, **flags):
    """The recipe that was asked for, once it has loaded, at a size that trains in a moment."""
    recipe = requested_recipe(*arguments, **flags)
    small = {
        "data.image_size": 16,
        "train.steps": 0 if recipe.train.probe_only else STEPS,
        "train.batch_size": 12,
        "train.validations": 1,
    }
    small |= {"train.precision": "float32", "train.steps_per_execution": 1, "train.probe_images": 0, "train.freeze": ""}
    if recipe.model.backbone in ("convnet", *PRETRAINED):
        small |= {"model.backbone": "convnet", "model.width": 4}
    if not recipe.data.path:  # In place of a download.
        domains = ("photo", "sketch", "cartoon", "art_painting")
        small |= {"data.dataset": "own", "data.path": str(write_domains(Path("stand_in"), domains, 5).resolve())}
    return load_recipe(recipe, small)


class Reader:
    """Works in the current folder. `names` is the namespace of the page's Python."""

    def __init__(self, request, patch):
        self.request, self.patch, self.names, self.unmade = request, patch, {"__name__": "page"}, dict(PROVIDED)

    def follow(self, page, *, python=False, shell=False, until=None):
        """Checks each block before one that has `until`, and with `python` or `shell` also runs that kind."""
        if python and not shell:  # Now: other tests share this run, so it must not be made small.
            self.finished_run = self.request.getfixturevalue("finished_run")
        if python or shell:
            self._make_small()
        every = list(takewhile(lambda block: not (until and until in block.text), blocks_of(page)))
        for block in every:
            try:
                self.take(block, page, python=python, shell=shell)
            except Exception as error:
                error.add_note(f"In the block at {page}:{block.line}")
                raise
        return len(every)

    def take(self, block, page="page", *, python=False, shell=False):
        if not shell and (python or block.language != "python"):
            for mention in [mention for mention in self.unmade if mention in block.text]:
                self.unmade.pop(mention)(self)
        path = Path(block.title or f"block.{block.language}")
        path.write_text(block.text, "utf-8")
        if block.language == "python":
            code = compile("\n" * block.line + block.text, ROOT / page, "exec")
            if python and not block.title:
                exec(code, self.names)
        elif block.language == "sh":
            for arguments in dgtf_commands(block.text):
                self._run(arguments) if shell else check_command(arguments)
        elif block.language == "csv" or (block.language == "toml" and "source" in tomllib.loads(block.text)):
            assert len(open_data(str(path.resolve())))
        elif block.language == "toml":
            is_variants = block.title and not tomllib.loads(block.text).keys() & {"extends", *Recipe.model_fields}
            if is_variants:
                assert f"--variants {block.title}" in (ROOT / page).read_text("utf-8"), "No command loads it."
            else:
                self._import_saved_modules()
                load_recipe(path)
        else:
            assert block.language in ("", "text"), f"Nothing checks {block.language}."

    def _import_saved_modules(self):
        for path in Path().glob("*.py"):
            self.patch.syspath_prepend(Path.cwd())
            __import__(path.stem)

    def _run(self, arguments):
        with ExitStack() as stack:
            for place, argument in enumerate(arguments):
                if argument.startswith(TF_SERVING):
                    port, _ = stack.enter_context(StandIn(Path("models", Path(argument).name, "1")).listening())
                    arguments[place] = argument.replace(TF_SERVING, f"http://127.0.0.1:{port}/")
            assert command(*arguments) == 0, arguments

    def _make_small(self):
        fit = dgtf.Method.fit

        def short_fit(method, *arguments, **options):
            cut = {key: min(options[key], STEPS) for key in ("epochs", "steps_per_epoch") if options.get(key)}
            return fit(method, *arguments, **options | cut)

        def one_cell_each(out, recipes, seeds, targets, *others):
            first = targets[:1] or open_data(recipes[0].data.path).domain_names[-1:]
            return plan_sweep(out, recipes, seeds[:1], first, *others)

        def launch_here(recipe_file, out, flags, imports):  # A process of its own would import TensorFlow again.
            return command("train", f"--recipe={recipe_file}", f"--out={out}", "--resume", *flags)

        self.patch.setattr(dgtf.Method, "fit", short_fit)
        self.patch.setattr("dgtf.commands.requested_recipe", small_recipe)
        self.patch.setattr("dgtf.experiments.sweep.plan_sweep", one_cell_each)
        self.patch.setattr("dgtf.experiments.sweep.launch", launch_here)
        self.patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
