"""dgtf's speed, as ratios within one command. Name the rows to measure:

digits4, pacs, dinov2, pacs224   Training, beside PyTorch. pacs224 is for a GPU
inference      `predict` on files with ResNet-18 at 224 px, beside training and PyTorch
embedding      The same with DINOv2-small at 154 px, and also a probe's embedding, single images, and TFLite
host           The input pipeline at 224 px and the averaging of weights, beside a step of ResNet-18
probe          `train --recipe custom_probe --target all` on --data, and again with its embeddings cached
overhead       What a run of pacs_erm spends outside training, beside --before
sweep          A sweep with its default jobs, beside one run at a time
report         A run's report, beside --before

python scripts/measure/benchmark.py digits4 --data PATH/digits4 --torch .torch/bin/python
python scripts/measure/benchmark.py inference overhead sweep report --data PATH/pacs --torch .torch/bin/python
"""

import argparse
import importlib.util
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any

from dgtf.cli.terminal import reporting
from dgtf.data.opening import open_data
from dgtf.data.protocol import label_numbers, select_sources
from dgtf.errors import RunError
from dgtf.recipe.loading import load_recipe, parse_override
from dgtf.recipe.schema import Recipe
from dgtf.text import markdown_table
from dgtf.training.hardware import machine
from dgtf.training.planning.request import requested_recipe

ROOT = Path(__file__).resolve().parents[2]
# The recipes, ERM first, and the steps of a turn. Those cover whole periods of the methods' slower updates.
TRAINING = {
    "digits4": (["digits4_erm", "digits4_vdn", "digits4_auglearn"], 30),
    "pacs": (["pacs_erm_cpu", "pacs_vdn_cpu", "pacs_auglearn_cpu"], 10),
    "dinov2": (["pacs_best_cpu"], 4),  # Without weights, it is DINOv2-small.
    "pacs224": (["pacs_erm", "pacs_vdn", "pacs_auglearn"], 100),
}
PLAIN = {"train.precision": "float32", "train.xla": "off"}
PREDICTED = 96
# All of a run but its steps. It has the five validations and the checkpoint of `pacs_erm --steps 300`.
STEPLESS = ["--recipe=pacs_erm", "--steps=5", "--set=train.batch_size=3", "--set=train.steps_per_execution=1"]

Turn = dict[str, Any]


def python_path(*first: Path) -> str:
    return os.pathsep.join(filter(None, [*map(str, first), os.environ.get("PYTHONPATH")]))


class Entry:
    """A contestant has a process to itself: its own thread pools, and its own peak of memory."""

    def __init__(self, name: str, python: str, module: str, **options: Any) -> None:
        self.name, self.turns = name, list[Turn]()
        # All share the first GPU.
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        self.process: Any = subprocess.Popen(
            [python, "-m", "contestants", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": python_path(Path(__file__).parent, ROOT), "CUDA_VISIBLE_DEVICES": gpu},
            text=True,
        )
        print(json.dumps(options), file=self.process.stdin, flush=True)

    def ask(self, *request: Any) -> Turn:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise RunError(f"{self.name} has stopped, for the reason above.")
        return json.loads(line)

    def close(self) -> None:
        self.process.communicate()

    def column(self, key: str) -> list[float]:
        return [turn[key] for turn in self.turns]


def ratio(own: Sequence[float], others: Sequence[float]) -> str:
    ratios = [one / other for one, other in zip(own, others, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


class Benchmark:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.clock = "processor" if options.processor_time else "wall"

    def training(self, work: str) -> None:
        names, steps = TRAINING[work]
        recipes = [self._recipe(name, self.options.data) for name in names[: self.options.methods]]
        with ExitStack() as stack:
            ours = [self._ours(stack, each.name, each) for each in recipes]
            plain = [load_recipe(each, PLAIN) for each in recipes if self.options.plain]
            twins = [self._ours(stack, f"{each.name}, plain", each) for each in plain]
            rivals = [
                *self._pytorch(stack, recipes[0], tuned=False, precision="float32"),
                *self._pytorch(stack, recipes[0], tuned=True, precision=ours[0].ask("precision")["training"]),
            ]
            entries = [*rivals, *ours, *twins]
            with ThreadPoolExecutor(max(1, machine.cores() // 3)) as pool:  # Compiling leaves a GPU idle.
                first = dict(zip(entries, pool.map(lambda entry: entry.ask("warm_up"), entries), strict=True))
                list(pool.map(lambda entry: entry.ask("turn", 1), entries))  # The step alone compiles too.
            for _ in range(self.options.turns):
                for entry in first:
                    entry.turns.append(entry.ask("turn", steps))
        rows = [["Program", "Precision", "Images/s", "Step alone", "Waiting for input", "Compiling", "Peak memory"]]
        for entry, start in first.items():
            speeds = (f"{statistics.median(entry.column(key)):,.1f}" for key in ("end_to_end", "step_alone"))
            host, gpu = (entry.turns[-1][key] / 2**30 for key in ("peak_bytes", "gpu_peak_bytes"))
            memory = f"{host:.1f} GiB" + (f", and {gpu:.1f} on the GPU" if gpu else "")
            waiting = f"{statistics.median(entry.column('waiting')):.1%}"
            rows.append([entry.name, start["precision"], *speeds, waiting, f"{start['wall']:.1f} s", memory])
        print(markdown_table(rows))
        rows = [["Speed of", "End to end", "Step alone"]]
        for a, b in [*((ours[0], other) for other in [*rivals, *ours[1:]]), *zip(ours, twins, strict=False)]:
            ratios = (ratio(a.column(key), b.column(key)) for key in ("end_to_end", "step_alone"))
            rows.append([f"{a.name} over {b.name}", *ratios])
        print(markdown_table(rows))
        mistake = self._answer_seconds("train", "--recipe=quickstart", "--set=train.stpes=1")
        print(f"dgtf --help: {self._answer_seconds('--help'):.2f} s. An error in a recipe: {mistake:.2f} s.\n")

    def inference(self) -> None:
        self._predicting("ResNet-18, 224 px", "pacs_erm", "train")

    def embedding(self) -> None:
        self._predicting("DINOv2-small, 154 px", "custom_probe", "embed", "singly", "float32", "int8")

    def _predicting(self, title: str, name: str, *others: str) -> None:
        recipe = load_recipe(self._recipe(name, self._sample), {"data.dataset": "own"})
        every = open_data(self._sample).files
        paths = [str(every[at * len(every) // PREDICTED]) for at in range(PREDICTED)]
        with ExitStack() as stack:
            ours = self._ours(stack, "dgtf", recipe)
            rivals = [
                entry
                for precision in dict.fromkeys(["float32", ours.ask("precision")["best"]])
                for entry in self._pytorch(stack, recipe, tuned=True, precision=precision)
            ]
            tasks: dict[str, tuple] = {
                "train": ("Training", ours, ("train", 2), 2 * recipe.train.batch_size),
                "embed": ("Embedding for a probe", ours, ("embed", paths), PREDICTED),
                "singly": ("One image at a time", ours, ("predict_singly", paths[:16]), 16),
                "float32": ("TFLite, float32", ours, ("predict_lite", paths[:32], None), 32),
                "int8": ("TFLite, int8", ours, ("predict_lite", paths[:32], "int8"), 32),
            }
            work = [(entry.name, entry, ("predict", paths), PREDICTED) for entry in (ours, *rivals)]
            work += [tasks[each] for each in others]
            speeds: dict[str, list[float]] = {name: [] for name, *_ in work}
            for _ in range(1 + self.options.turns):  # The first warms up.
                for name, entry, request, images in work:
                    speeds[name].append(images / entry.ask(*request)[self.clock])
        own = speeds["dgtf"][1:]
        rows = [[name, f"{statistics.median(each[1:]):.1f}", ratio(own, each[1:])] for name, each in speeds.items()]
        print(markdown_table([[title, f"Images/s, {self.clock} time", "dgtf's predict over it"], *rows]))
        if "embed" in others and rivals:
            embedding, best = speeds[tasks["embed"][0]][1:], rivals[-1].name
            print(f"Embedding over {best}: {ratio(embedding, speeds[best][1:])}\n")

    def host(self) -> None:
        values = {"data.dataset": "own", "data.crop_from": 1.0, "train.select": "average"}
        recipe = load_recipe(self._recipe("pacs_erm", self._sample), values)
        counts = {"train": 2, "feed": 500, "average": 20}
        with ExitStack() as stack:
            ours, turns = self._ours(stack, "dgtf", recipe), range(1 + self.options.turns)
            seconds = [[ours.ask(task, count)["wall"] / count for task, count in counts.items()] for _ in turns]
        step, batch, mean = map(statistics.median, zip(*seconds[1:], strict=True))
        rate = f"Reading a batch: {recipe.train.batch_size / batch:,.0f} images/s"
        named = {"A step": step, rate: batch, "Adding the weights to a mean": mean}
        rows = [[name, f"{1000 * each:,.1f}", f"{each / step:.2%}"] for name, each in named.items()]
        print(markdown_table([["ResNet-18, 224 px", "Milliseconds", "Of a step"], *rows]))

    def probe(self) -> None:
        flags = ["train", "--recipe=custom_probe", f"--data={self.options.data}", "--target=all"]
        seconds = {
            name: self._seconds(ROOT, *flags, f"--out={self.folder / name}", clock="wall", cache=self.folder / "cache")
            for name in ("First", "Again")
        }
        self._show("Each site held out in turn, and the report", seconds, clock="wall")

    def overhead(self) -> None:
        flags = [*STEPLESS, f"--data={self._sample}", "--set=data.dataset=own", "--set=model.weights="]
        seconds = {
            name: self._seconds(code, "train", *flags, f"--out={self.folder / name}")
            for name, code in self._versions.items()
        }
        self._show(f"Outside training, {len(open_data(self._sample)):,} images", seconds)

    def sweep(self) -> None:
        """The ConvNet's speed does not depend on what the images show."""
        flags = ["--recipe=digits4_erm", f"--data={self._sample}", "--target=sketch", "--seeds=0,1"]
        flags.append(f"--steps={self.options.sweep_steps}")
        seconds = {
            name: self._seconds(ROOT, "sweep", *flags, *jobs, f"--out={self.folder / name}", clock="wall")
            for name, jobs in {"Default jobs": [], "One at a time": ["--jobs=1"]}.items()
        }
        self._show(f"A sweep of two runs of {self.options.sweep_steps} steps", seconds, clock="wall")

    def report(self) -> None:
        run = self.options.run or self.folder / "Now"
        if not self.options.run and not run.exists():
            self.overhead()
        seconds = {
            name: self._seconds(code, "report", str(shutil.copytree(run, self.folder / f"report {name}")))
            for name, code in self._versions.items()
        }
        self._show("A run's report", seconds)

    @cached_property
    def _sample(self) -> str:
        """A folder with --share of PACS, from all through it."""
        index = open_data(requested_recipe("pacs_erm", data=self.options.data).data.path, "pacs")
        count = round(self.options.share * len(index))
        for row in (at * len(index) // count for at in range(count)):
            path = self.folder / "images" / index.domains[row] / index.labels[row] / Path(index.paths[row]).name
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(index.root / index.paths[row], path)
        return str(self.folder / "images")

    @property
    def _versions(self) -> dict[str, Path]:
        return {"Now": ROOT} | ({"Before": self.options.before.resolve()} if self.options.before else {})

    def _recipe(self, name: str, data: str | None) -> Recipe:
        # Weights are not downloaded, except for VDN: only with them does it compare features, which costs more.
        weights = {} if load_recipe(name).method.name == "vdn" else {"model.weights": ""}
        return requested_recipe(name, {**weights, **dict(map(parse_override, self.options.set))}, data=data)

    def _ours(self, stack: ExitStack, name: str, recipe: Recipe) -> Entry:
        return stack.enter_context(closing(Entry(name, sys.executable, "ours", values=recipe.values())))

    def _pytorch(self, stack: ExitStack, recipe: Recipe, *, tuned: bool, precision: str) -> list[Entry]:
        if not self.options.torch:
            return []
        sources = select_sources(open_data(recipe.data.path, recipe.data.dataset), recipe.data)
        values = recipe.values()
        values["data"] |= {
            "size_before_crop": recipe.data.size_before_crop,
            "paths": list(map(str, sources.train.files)),
            "labels": label_numbers(sources.train.labels, sources.classes).tolist(),
        }
        name = f"PyTorch, {'tuned' if tuned else 'stock'}, {precision}"
        entry = Entry(name, self.options.torch, "pytorch", recipe=values, tuned=tuned, precision=precision)
        return [stack.enter_context(closing(entry))]

    def _seconds(
        self, code: Path, *arguments: str, clock: str = "", status: int = 0, cache: Path | None = None
    ) -> float:
        """Of one command of the dgtf in `code`, by default with a cache that starts empty."""

        def now() -> float:
            is_wall = (clock or self.clock) == "wall"
            return time.perf_counter() if is_wall else sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

        with tempfile.TemporaryDirectory(dir=self.folder) as empty:
            environment = {**os.environ, "PYTHONPATH": python_path(code), "DGTF_CACHE": str(cache or empty)}
            command, start = [sys.executable, "-P", "-m", "dgtf", *arguments], now()
            done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
            if done.returncode != status:
                raise RunError(f"dgtf {arguments[0]} failed:\n{done.stderr}")
            return now() - start

    def _answer_seconds(self, *arguments: str) -> float:
        status = 0 if "--help" in arguments else 2
        return statistics.median(self._seconds(ROOT, *arguments, status=status) for _ in range(5))

    def _show(self, title: str, seconds: dict[str, float], clock: str = "") -> None:
        first = next(iter(seconds.values()))
        rows = [[name, f"{value:.1f}", f"{value / first:.2f}"] for name, value in seconds.items()]
        print(markdown_table([[title, f"Seconds, {clock or self.clock} time", "Over the first"], *rows]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, has_torch = parser.add_argument, importlib.util.find_spec("torch")
    add(
        "rows",
        nargs="+",
        metavar="ROW",
        choices=[*TRAINING, "inference", "embedding", "host", "probe", "overhead", "sweep", "report"],
    )
    add("--data", help="PACS is downloaded without it")
    add("--torch", metavar="PYTHON", default=has_torch and sys.executable, help="of an environment with PyTorch")
    add("--turns", type=int, default=5, help="of training and inference")
    add("--methods", type=int, default=3, choices=(1, 2, 3), help="1 times ERM alone")
    add("--plain", action="store_true", help="also train each recipe in float32 without XLA")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change the recipes of training and inference")
    add("--share", type=float, default=0.1, help="of PACS's images, for the rows after training (default 0.1)")
    add("--before", type=Path, metavar="CHECKOUT", help="another version of dgtf, for overhead and report")
    add("--sweep-steps", type=int, default=1200, metavar="STEPS")
    add("--run", type=Path, help="the run to report on, by default overhead's")
    add("--processor-time", action="store_true", help="for inference, overhead and report on a busy machine")
    options = parser.parse_args()
    if options.turns < 1 or not 0.02 <= options.share <= 1:
        parser.error("--turns must be at least 1, and --share from 0.02 to 1")
    if options.before and not (options.before / "dgtf").is_dir():
        parser.error(f"{options.before} is not a checkout of dgtf")
    if not options.torch:
        print("There are no PyTorch baselines without --torch: see docs/performance.md.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(options, Path(folder))
        for row in dict.fromkeys(options.rows):
            if row in TRAINING:
                benchmark.training(row)
            else:
                getattr(benchmark, row)()


if __name__ == "__main__":
    with reporting():
        main()
