"""Training speed: dgtf's methods beside two PyTorch baselines, in turns, so that a noisy machine slows all alike.

python scripts/benchmark.py digits4 --data PATH/digits4
python scripts/benchmark.py pacs --data PATH/pacs
python scripts/benchmark.py pacs224 --data PATH/pacs    (for a GPU)
"""

import argparse
import importlib
import importlib.util
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from dgtf.cli.terminal import reporting
from dgtf.recipe.loading import load_recipe, parse_override
from dgtf.recipe.schema import Recipe
from dgtf.text import markdown_table
from dgtf.training.request import requested_recipe

# The recipes, ERM first, and the steps of a turn. Those cover whole periods of the methods' slower updates.
WORK = {
    "digits4": (["digits4_erm", "digits4_vdn", "digits4_auglearn"], 30),
    "pacs": (["pacs_erm_cpu", "pacs_vdn_cpu", "pacs_auglearn_cpu"], 10),
    "pacs224": (["pacs_erm", "pacs_vdn", "pacs_auglearn"], 100),
}
PLAIN = {"train.precision": "float32", "train.xla": "off"}

_own: Any = None  # In a contestant's process, the contestant.


@dataclass
class Entry:
    """A contestant has a process to itself: its own thread pools, and its own peak of memory."""

    name: str
    process: ProcessPoolExecutor
    facts: dict[str, Any]
    turns: list[dict[str, float]] = field(default_factory=list)

    def median(self, key: str) -> float:
        return statistics.median(turn[key] for turn in self.turns)

    def ratio(self, other: "Entry", key: str) -> str:
        ratios = [own[key] / theirs[key] for own, theirs in zip(self.turns, other.turns, strict=True)]
        return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def _enter(module: str, recipe: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    global _own
    _own = importlib.import_module(f"contestants.{module}").Contestant(Recipe.parse(recipe), **options)
    start = time.perf_counter()
    _own.warm_up()
    return {"first_steps": time.perf_counter() - start, "precision": _own.precision}


def _turn(steps: int) -> dict[str, float]:
    return _own.turn(steps)


def _peaks() -> tuple[int, int]:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, _own.gpu_peak()


def race(recipes: list[Recipe], steps: int, turns: int, *, plain: bool) -> None:
    with ExitStack() as stack:

        def enter(name: str, module: str, recipe: Recipe, **options: Any) -> Entry:
            process = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            return Entry(name, process, process.submit(_enter, module, recipe.values(), options).result())

        ours = [enter(recipe.name, "ours", recipe) for recipe in recipes]
        twins = [enter(f"{each.name}, plain", "ours", load_recipe(each, PLAIN)) for each in recipes if plain]
        rivals = []
        if importlib.util.find_spec("torch"):
            rivals.append(enter("PyTorch, stock", "pytorch", recipes[0], tuned=False, precision="float32"))
            rivals.append(
                enter("PyTorch, tuned", "pytorch", recipes[0], tuned=True, precision=ours[0].facts["precision"])
            )
        else:
            print("Without PyTorch there are no baselines: pip install '.[benchmark]'.", file=sys.stderr)
        entries = [*rivals, *ours, *twins]
        for _ in range(turns):
            for entry in entries:
                entry.turns.append(entry.process.submit(_turn, steps).result())
        _show_speeds(entries)

    pairs = [*((ours[0], other) for other in [*rivals, *ours[1:]]), *zip(ours, twins, strict=False)]
    rows = [[f"{a.name} over {b.name}", a.ratio(b, "end_to_end"), a.ratio(b, "step_alone")] for a, b in pairs]
    print(markdown_table([["Speed of", "End to end", "Step alone"], *rows]))


def _show_speeds(entries: list[Entry]) -> None:
    rows = [["Program", "Precision", "Images/s", "Step alone", "Waiting for input", "Compiling", "Peak memory"]]
    for entry in entries:
        host, gpu = entry.process.submit(_peaks).result()
        rows.append(
            [
                entry.name,
                entry.facts["precision"],
                f"{entry.median('end_to_end'):,.1f}",
                f"{entry.median('step_alone'):,.1f}",
                f"{entry.median('waiting'):.1%}",
                f"{entry.facts['first_steps']:.1f} s",
                f"{host / 2**30:.1f} GiB" + (f", and {gpu / 2**30:.1f} on the GPU" if gpu else ""),
            ]
        )
    print(markdown_table(rows))


def answer_seconds(*arguments: str) -> float:
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "dgtf", *arguments], capture_output=True, check=False)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", choices=WORK)
    parser.add_argument("--data", help="PACS is downloaded without it")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--methods", type=int, default=3, choices=(1, 2, 3), help="1 times ERM alone")
    parser.add_argument("--plain", action="store_true", help="also time each recipe in float32 without XLA")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change every recipe")
    options = parser.parse_args()
    if options.turns < 1:
        parser.error("--turns must be at least 1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # The contestants share the GPU.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    names, steps = WORK[options.work]
    # Speed does not depend on the weights, so none are downloaded.
    overrides = {"model.weights": "", **({"train.batch_size": 24} if options.work == "pacs224" else {})}
    overrides |= dict(map(parse_override, options.set))
    recipes = [requested_recipe(name, overrides, data=options.data) for name in names[: options.methods]]
    race(recipes, steps, options.turns, plain=options.plain)
    mistake = answer_seconds("train", "--recipe=quickstart", "--set=train.stpes=1")
    print(f"dgtf --help: {answer_seconds('--help'):.2f} s. An error in a recipe: {mistake:.2f} s.")


if __name__ == "__main__":
    with reporting():
        main()
