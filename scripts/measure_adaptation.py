"""Measures `dgtf adapt` on finished runs, and prints the table of docs/adapting.md.

Each run is adapted to a few images of its target, and scored on others of that target, before and after.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np

import dgtf
from dgtf.evaluation.evidence import Evidence, run_evidence
from dgtf.runs import Run
from dgtf.text import markdown_table

UNLABELLED, LABELLED_PER_CLASS, SCORED = 128, 5, 1500
COMMON_SHARE = 0.9
SITES = ("even", "unequal", "labelled")


def weights(labels: np.ndarray, site: str) -> np.ndarray:
    """Each image's share of the site. At an unequal one, the first two classes are nearly all of it."""
    is_common = labels < 2
    skewed = np.where(is_common, COMMON_SHARE / is_common.sum(), (1 - COMMON_SHARE) / (~is_common).sum())
    return skewed if site == "unequal" else np.full(len(labels), 1 / len(labels))


def given_rows(labels: np.ndarray, site: str, random: np.random.Generator) -> np.ndarray:
    if site == "labelled":
        classes = (np.flatnonzero(labels == label) for label in np.unique(labels))
        return np.concatenate([random.permutation(rows)[:LABELLED_PER_CLASS] for rows in classes])
    return random.choice(len(labels), UNLABELLED, replace=False, p=weights(labels, site))


def measure(run: Run, target: Evidence, site: str, seed: int) -> tuple[float, float, bool]:
    """Accuracy before and after, and whether the change was applied."""
    random = np.random.default_rng(seed)
    given = given_rows(target.labels, site, random)
    others = target[random.permutation(np.setdiff1d(np.arange(len(target)), given))[:SCORED]]
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = Path(scratch, "site"), Path(scratch, "adapted")
        for row, label, path in zip(given, target[given].rows.labels, target[given].rows.files, strict=True):
            place = folder / label if site == "labelled" else folder
            place.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, place / f"{row}{path.suffix}")
        result = dgtf.adapt(run.path, folder, out=out, labelled=site == "labelled")
        answers = np.array([each.label for each in dgtf.predict(out, others.rows.files)])
    share = 100 * weights(others.labels, site)
    return share @ others.correct, share @ (answers == others.rows.labels), result["adaptation"]["applied"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Run.finished, help="Run folders, each with one target.")
    parser.add_argument("--sites", nargs="+", choices=SITES, default=SITES)
    parser.add_argument("--seed", type=int, default=0, help="Of the images that are drawn.")
    arguments = parser.parse_args()
    rows, changes = [["Target", *arguments.sites]], []
    for run in arguments.runs:
        scores = [measure(run, run_evidence(run).target, site, arguments.seed) for site in arguments.sites]
        cells = [f"{old:.1f} to {new:.1f}" if applied else f"{old:.1f}, kept" for old, new, applied in scores]
        rows.append([run.result["target"], *cells])
        changes.append([new - old for old, new, _ in scores])
    print(markdown_table([*rows, ["Mean change", *(f"{mean:+.1f}" for mean in np.mean(changes, axis=0))]]))


if __name__ == "__main__":
    main()
