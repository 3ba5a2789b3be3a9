"""One HTML page that holds everything it shows, for a run or a sweep."""

import base64
import inspect
import io
import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from dgtf import __version__, files, progress
from dgtf.errors import InputError, abridge
from dgtf.experiments import charts
from dgtf.experiments.figures import Figures, fgsm_chart
from dgtf.experiments.summary import Summary
from dgtf.experiments.sweep import Sweep
from dgtf.findings import TARGET_AT_CHANCE, UNTRAINED, findings_in
from dgtf.runs import Run
from dgtf.text import percent
from dgtf.training.request import final_command

log = logging.getLogger(__name__)

Drawing = tuple[str, Callable[[], Image.Image | None]]  # A caption, and what draws the picture.

_RUN_FIGURES = {
    "Training": "curves",
    "Accuracy by domain and class": "accuracy",
    "Confusion": "confusion",
    "Mistakes": "mistakes",
    "Embeddings": "embeddings",
    "Style swaps": "style_swaps",
    "Style interpolations": "interpolations",
    "Failed swaps": "failed_swaps",
    "Learned augmentation": "augmented",
    "FGSM attack": "fgsm",
}


def report(path: str | Path, *, out: str | Path | None = None, data: str | Path | None = None) -> Path:
    """Writes the page for a run folder or a sweep folder, by default as `report.html` inside it.

    It returns the page's path. `data` is where the images are, if they have moved.
    """
    path = Path(path)
    page = (
        _sweep_page(Summary(Sweep.open(path)), data)
        if (path / "sweep.json").exists()
        else _run_page(Run.finished(path), data)
    )
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    out = Path(out) if out else path / "report.html"
    files.write_text(out, environment.get_template("report.html.j2").render(version=__version__, **page))
    return out


def _run_page(run: Run, data: str | Path | None) -> dict[str, Any]:
    result = run.result
    metric = result["metric"]
    answer = f"{metric.replace('_', ' ').capitalize()} is {percent(result[f'val_{metric}'])} on validation"
    if result[f"target_{metric}"] is None:
        answer += ". No unseen domain was tested: a sweep measures what to expect on one."
    else:
        several = len(result.get("targets", ())) > 1
        where = f"domains {abridge(result['targets'])}, on average" if several else f"domain {result['target']}"
        answer += f", and {percent(result[f'target_{metric}'])} on the unseen {where}."
    if unfit := findings_in(result, *UNTRAINED, TARGET_AT_CHANCE):
        answer = f"{unfit[0].summary} {answer}"
    names = ("accuracy", "balanced_accuracy", "calibration_error")
    rows = [
        [name, own["role"], own["images"], *(percent(own[key]) for key in names)]
        for name, own in result["domains"].items()
    ]
    notes = [f"One run, with seed {result['seed']}: {result['steps']} steps of {result['batch_size']} images."]
    if result["target_seen_in_tuning"]:
        notes.append("Tuning saw the target domain, so its score is optimistic.")
    return {
        "title": result["recipe"],
        "answer": answer,
        "command": None if unfit else final_command(run.recipe_file),
        "findings": findings_in(result),
        "data_notes": result.get("data_notes", []),
        "table": [["Domain", "Role", "Images", "Accuracy", "Balanced accuracy", "Calibration error"], *rows],
        "notes": notes,
        "parts": {"": _draw(_run_drawings(Figures(run.path, data=data)))},
    }


def _sweep_page(summary: Summary, data: str | Path | None) -> dict[str, Any]:
    sweep, outcome = summary.sweep, summary.outcome()
    parts = {}
    if summary.results:
        # Pictures come from the first target and seed that finished, so none was picked for its looks.
        first = next(iter(summary.results))
        alike = [cell for cell in summary.results if (cell.target, cell.seed) == (first.target, first.seed)]
        figures = {cell.recipe: Figures(sweep.run_of(cell).path, data=data) for cell in alike}
        validation = {cell.recipe: _validation_curve(sweep.run_of(cell)) for cell in alike}
        where = f"target {first.target}, seed {first.seed}"
        parts[f"Side by side: {where}"] = _draw(
            {
                "Validation": ("On the source domains.", partial(charts.lines, {"validation (%)": validation}, "step")),
                "FGSM attack": (inspect.getdoc(Figures.fgsm) or "", partial(fgsm_chart, figures)),
            }
        )
        for name in sorted(figures, key=lambda name: name != outcome["recommended"]):
            drawings = _run_drawings(figures[name])
            del drawings["FGSM attack"]
            parts[f"{name}: {where}"] = _draw(drawings)
    # The table's own notes sum up the runs' findings and data notes.
    return {**outcome, "title": sweep.path.resolve().name, "findings": [], "data_notes": [], "parts": parts}


def _validation_curve(run: Run) -> tuple[list[float], list[float]]:
    key = f"val_{run.result['metric']}"
    records = [record for record in run.history if key in record]
    return [record["step"] for record in records], [100 * record[key] for record in records]


def _run_drawings(figures: Figures) -> dict[str, Drawing]:
    methods = {title: getattr(figures, name) for title, name in _RUN_FIGURES.items()}
    return {title: (inspect.getdoc(method) or "", method) for title, method in methods.items()}


def _draw(drawings: Mapping[str, Drawing]) -> list[dict[str, Any]]:
    """If the images or the model cannot be had, the page says so once and keeps what needs neither."""
    sections, problems = [], set()
    with progress.task("Drawing", len(drawings)) as advance:
        for title, (caption, draw) in drawings.items():
            try:
                if picture := draw():
                    picture.save(buffer := io.BytesIO(), "PNG")
                    sections.append(
                        {"title": title, "caption": caption, "png": base64.b64encode(buffer.getvalue()).decode()}
                    )
            except InputError as error:
                problems.add(str(error))
            advance(1)
    for problem in sorted(problems):
        log.warning("Some pictures are left out. %s", problem)
        sections.append({"title": "Some pictures are left out", "caption": problem, "png": ""})
    return sections
