"""Measures whether a VDN run really separates content from style, on its validation images.

Two judges that are trained apart from it look at each swap: one for the content image's class, and the other for the
style image's domain. A linear probe looks for the domain in the pooled content code.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dgtf
from dgtf import files
from dgtf.data.batches import Examples
from dgtf.evaluation.inference import on_pixels
from dgtf.methods.vdn.figures import swap_in_batches
from dgtf.runs import Run


def train_domain_judge(run: Run, folder: Path, steps: int) -> Run:
    """The run's recipe, with each image's domain as its class."""
    with files.spreadsheet(folder / "domains.csv") as write:
        write(["path", "label", "domain", "split"])
        for role in ("train", "validation"):
            rows = run.rows(role)
            for path, domain in zip(rows.files, rows.domains, strict=True):
                write([str(path), domain, "all", role])
    # These three would hide the very style that the judge has to learn.
    unaltered = {"data.amplitude_mix": 0.0, "data.negate_channels": False, "data.random_convolution": 0.0}
    plain = {"data.dataset": "own", "train.seed": 1, "train.validations": 1, **unaltered}
    dgtf.train(
        run.recipe_file, data=folder / "domains.csv", target="none", steps=steps, out=folder / "judge", overrides=plain
    )
    return Run.finished(folder / "judge")


def in_batches(classifier: dgtf.Classifier, images: np.ndarray, *, up_to: str = "") -> np.ndarray:
    """The logits, or a stage's maps averaged over their positions."""
    run = on_pixels((lambda x: classifier.up_to(up_to, x)) if up_to else classifier, classifier)
    outputs = (run(images[at : at + 32]) for at in range(0, len(images), 32))
    return np.concatenate([each.mean(axis=(1, 2)) if up_to else each for each in outputs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vdn_run", type=Run.finished)
    parser.add_argument("erm_run", type=Run.finished, help="on the same sources: it judges the class")
    parser.add_argument("others", type=Run.finished, nargs="*", help="runs to probe too, such as one without reg")
    parser.add_argument("--steps", type=int, default=100, help="of the judge of domains")
    options = parser.parse_args()

    run, vdn = options.vdn_run, options.vdn_run.load_method()
    examples = Examples.for_classifier(run.rows("validation"), vdn.classifier)
    images = examples.images.read(np.arange(len(examples)))
    domains = np.searchsorted(run.result["sources"], examples.index.domains)
    error = np.abs(swap_in_batches(vdn, images, images).astype(np.float32) - images).mean()
    print(f"rebuilt: {error:.1f} grey levels off, over {len(images)} images")

    # As in training, a style is equally likely to come from each source, the content's own included.
    random = np.random.default_rng(0)
    styles = np.array(
        [random.choice(np.flatnonzero(domains == d)) for d in random.choice(np.unique(domains), len(images))]
    )
    swaps, crosses = swap_in_batches(vdn, images, images[styles]), domains[styles] != domains
    with tempfile.TemporaryDirectory() as folder:
        judges = {"class": options.erm_run, "domain": train_domain_judge(options.erm_run, Path(folder), options.steps)}
        for name, wanted in {"class": examples.labels, "domain": domains[styles]}.items():
            is_right = in_batches(judges[name].load_classifier(), swaps).argmax(axis=1) == wanted
            print(
                f"{name}: {is_right.mean():.1%} of swaps, {is_right[crosses].mean():.1%} of those between domains, "
                f"{judges[name].result['val_accuracy']:.1%} of real images"
            )

    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    for each in (run, options.erm_run, *options.others):
        codes = in_batches(each.load_classifier(), images, up_to=vdn.split).astype(np.float64)
        found = cross_val_score(probe, codes, domains, scoring="balanced_accuracy").mean()
        print(f"probe: {found:.1%} of domains found in the content of {each.path}")


if __name__ == "__main__":
    main()
