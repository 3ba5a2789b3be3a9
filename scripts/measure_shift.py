"""Measures `dgtf shift` and `predict --abstain` on finished runs, and prints the tables of docs/shift.md.

No false alarm is counted on an image that the reference was fitted on. "Held out" fits a reference on half of the
validation images and samples the other half. That is too few for large samples, so "trained on" samples training
images, against the run's own reference.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import dgtf  # noqa: F401 (registers the saved layers)
from dgtf import files
from dgtf.data.batches import Examples
from dgtf.evaluation.archives import read_arrays, write_arrays
from dgtf.evaluation.coverage import mean_accuracy
from dgtf.evaluation.evidence import Evidence, RunEvidence, run_evidence
from dgtf.evaluation.outputs import Observer, Outputs
from dgtf.evaluation.reference import ABSTAINED_SHARE, Familiar, Reference, trust
from dgtf.evaluation.shift import distance_and_limit
from dgtf.runs import Run
from dgtf.text import markdown_table

SIZES = (16, 32, 64, 128, 256, 500)
TRAINED_PER_SOURCE = 750
random = np.random.default_rng(0)


def trained_on(run: Run) -> Evidence:
    """A sample of the training images. Their outputs are kept in the cache."""
    rows, sampler = run.rows("train"), np.random.default_rng(0)
    domains = (np.flatnonzero(rows.domains == name) for name in rows.domain_names)
    rows = rows[np.sort(np.concatenate([sampler.permutation(each)[:TRAINED_PER_SOURCE] for each in domains]))]

    def fill(folder: Path) -> None:
        classifier = run.load_classifier()
        examples = Examples.load(rows, classifier.class_names, classifier.image_size, classifier.resize)
        write_arrays(folder / "outputs.npz", Observer(classifier)(examples))

    folder = files.cached_folder("evidence", (files.stamp(run.classifier_file), TRAINED_PER_SOURCE), fill)
    outputs = read_arrays(folder / "outputs.npz", Outputs)
    return Evidence.of(rows, run.result["classes"], outputs, run.result["temperature"], np.zeros(len(rows)))


def pools(run: Run, evidence: RunEvidence) -> Iterator[tuple[str, Reference, Evidence]]:
    validation = evidence.validation
    for _ in range(2):
        is_first = random.permutation(len(validation)) % 2 == 0
        for side in (is_first, ~is_first):
            fitted = validation[side]
            images = Familiar(fitted.outputs, fitted.rows.domains, fitted.labels, fitted.rows.files)
            yield "held out", Reference.fit(images, run.result["temperature"])[0], validation[~side]
    yield "trained on", evidence.reference, trained_on(run)


def mixes(pool: Evidence) -> Iterator[tuple[str, object, np.ndarray]]:
    sources = {name: pool.rows.domains == name for name in pool.rows.domain_names}
    yield "all sources", None, np.ones(len(pool), bool)
    yield from (("one source", name, rows) for name, rows in sources.items())
    for label in np.unique(pool.labels):
        yield "one class", label, pool.labels == label
        yield from (
            ("one class of one source", (name, label), rows & (pool.labels == label)) for name, rows in sources.items()
        )


def alarms(reference: Reference, codes: np.ndarray, size: int, trials: int) -> list[bool]:
    samples = (codes[random.choice(len(codes), size, replace=False)] for _ in range(trials))
    return [np.greater(*distance_and_limit(reference.cells, sample)) for sample in samples]


def false_alarms(runs: dict[Run, RunEvidence], trials: int) -> list[list[str]]:
    """Each cell has the rate over all runs, and in brackets that of the worst run and source or class."""
    found: dict[tuple[str, str], dict[int, dict[object, list[bool]]]] = defaultdict(
        lambda: {size: defaultdict(list) for size in SIZES}
    )
    for run, evidence in runs.items():
        for kind, reference, pool in pools(run, evidence):
            codes = reference.codes(pool.outputs)
            for mix, case, rows in mixes(pool):
                for size in (size for size in SIZES if size <= rows.sum()):
                    found[kind, mix][size][run, case] += alarms(reference, codes[rows], size, trials)

    def cell(cases: dict[object, list[bool]]) -> str:
        rates = [100 * np.mean(each) for each in cases.values()]
        return f"{np.mean(rates):.1f} ({max(rates):.0f})" if rates else "-"

    return [
        ["Images", "Drawn from", *map(str, SIZES)],
        *([*key, *map(cell, row.values())] for key, row in found.items()),
    ]


def detection(runs: dict[Run, RunEvidence], trials: int) -> list[list[str]]:
    table = [["Target", "Points lost", "Noticed from 32", "From 64", "Distance", "Limit at 64", "Between sources"]]
    for run, evidence in runs.items():
        reference, (shift,) = evidence.reference, evidence.shifts().values()
        codes, lost = reference.codes(evidence.target.outputs), -run.result["target_accuracy"]
        rates = (np.mean(alarms(reference, codes, size, 4 * trials)) for size in (32, 64))
        limit = distance_and_limit(reference.cells, random.permutation(codes)[:64])[1]
        between = " to ".join(f"{each:.1f}" for each in shift.between_sources or ())
        numbers = [100 * (run.result["val_accuracy"] + lost), *(100 * rate for rate in rates), shift.distance, limit]
        table.append([run.result["target"], *(f"{number:.1f}" for number in numbers), between])
    return table


def abstention(runs: dict[Run, RunEvidence]) -> list[list[str]]:
    """Each cell has the area under accuracy against coverage, and the accuracy and coverage at the threshold."""

    def ways(evidence: Evidence) -> dict[str, np.ndarray]:
        probabilities, familiarity = evidence.probabilities, evidence.familiarity
        return {
            "Confidence": trust(probabilities, np.ones_like(familiarity)),
            "Familiarity": familiarity,
            "Both": trust(probabilities, familiarity),
        }

    rows = {}
    for run, evidence in runs.items():
        target, row = evidence.target, [evidence.target.correct.mean()]
        for scores, known in zip(ways(target).values(), ways(evidence.validation).values(), strict=True):
            answered = scores >= np.quantile(known, ABSTAINED_SHARE, method="lower")
            accuracy = target.correct[answered].mean() if answered.any() else np.nan
            row += [mean_accuracy(target.correct, scores), accuracy, answered.mean()]
        rows[run.result["target"]] = 100 * np.array(row)
    rows["Mean"] = np.mean(list(rows.values()), axis=0)
    cells = {
        name: [f"{a:.1f}; {b:.1f} at {c:.0f}".replace("nan", "-") for a, b, c in row[1:].reshape(-1, 3)]
        for name, row in rows.items()
    }
    return [
        ["Target", "Accuracy", *ways(target)],
        *([name, f"{row[0]:.1f}", *cells[name]] for name, row in rows.items()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Run.finished, help="Run folders, each with one target.")
    parser.add_argument("--trials", type=int, default=50, help="Samples of each size from each pool.")
    arguments = parser.parse_args()
    runs = {run: run_evidence(run) for run in arguments.runs}
    for table in (false_alarms(runs, arguments.trials), detection(runs, arguments.trials), abstention(runs)):
        print(markdown_table(table))


if __name__ == "__main__":
    main()
