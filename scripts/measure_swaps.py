"""Measures whether a VDN run really swaps styles, with two judges that are trained apart from it.

Every validation image is drawn in the style of one from another source domain. One judge looks for
the content image's class, and the other for the style image's domain.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import dgtf
from dgtf import files
from dgtf.data.batches import Examples
from dgtf.evaluation.inference import on_pixels
from dgtf.runs import Run


def train_domain_judge(run: Run, folder: Path, steps: int) -> Run:
    """The run's recipe as plain ERM, with each image's domain as its class."""
    with files.spreadsheet(folder / "domains.csv") as write:
        write(["path", "label", "domain", "split"])
        for role in ("train", "validation"):
            rows = run.rows(role)
            for path, domain in zip(rows.files, rows.domains, strict=True):
                write([str(path), domain, "all", role])
    # These three would hide the very style that the judge has to learn.
    unaltered = {"data.amplitude_mix": 0.0, "data.negate_channels": False, "data.random_convolution": 0.0}
    plain = {"method.name": "erm", "train.seed": 1, **unaltered}
    dgtf.train(
        run.recipe_file, data=folder / "domains.csv", target="none", steps=steps, out=folder / "judge", overrides=plain
    )
    return Run.finished(folder / "judge")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vdn_run", type=Run.finished)
    parser.add_argument("erm_run", type=Run.finished, help="on the same sources: it judges the class")
    parser.add_argument("--steps", type=int, default=400, help="of the judge of domains")
    options = parser.parse_args()

    run, vdn = options.vdn_run, options.vdn_run.load_method()
    size = vdn.classifier.image_size
    examples = Examples.load(run.rows("validation"), run.result["classes"], size, vdn.classifier.resize)
    domains = np.searchsorted(run.result["sources"], examples.index.domains)
    random = np.random.default_rng(0)
    styles = np.array([random.choice(np.flatnonzero(domains != domain)) for domain in domains])
    with tempfile.TemporaryDirectory() as folder:
        domain_run = train_domain_judge(run, Path(folder), options.steps)
        judges = {"class": options.erm_run, "domain": domain_run}
        on_real = {name: judge.result["val_accuracy"] for name, judge in judges.items()}
        networks = {name: on_pixels(judge.load_classifier(), size) for name, judge in judges.items()}

    batches = np.array_split(np.arange(len(examples)), -(-len(examples) // 64))
    swaps = [
        np.round(vdn.swap_styles(examples.images.read(rows), examples.images.read(styles[rows]))) for rows in batches
    ]
    for name, wanted in {"class": examples.labels, "domain": domains[styles]}.items():
        found = np.concatenate([networks[name](batch.astype(np.uint8)).argmax(axis=1) for batch in swaps])
        print(f"{name}: {np.mean(found == wanted):.1%} of {len(found)} swaps ({on_real[name]:.1%} of real images)")


if __name__ == "__main__":
    main()
