"""Pictures of a finished run."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dgtf.data.batches import Examples
from dgtf.data.index import Index
from dgtf.data.opening import open_data
from dgtf.data.pixels.sheets import contact_sheet
from dgtf.data.protocol import label_numbers
from dgtf.errors import InputError
from dgtf.evaluation.attacks import fgsm_success
from dgtf.evaluation.evidence import Evidence
from dgtf.evaluation.inference import on_pixels
from dgtf.evaluation.stored import run_evidence
from dgtf.experiments import charts
from dgtf.methods.auglearn.method import AugLearn
from dgtf.methods.vdn import figures as vdn_figures
from dgtf.methods.vdn.method import VDN
from dgtf.networks.classifier import Classifier
from dgtf.recipe.loading import locate
from dgtf.runs import Run
from dgtf.settings.scale import Scale

FGSM_SIZES = (0.5, 1, 2, 4, 8, 16)
_PER_DOMAIN, _ATTACKED, _SHOWN = 120, 200, 10

Sample = tuple[np.ndarray, np.ndarray, np.ndarray]  # Images, labels and domains.


class Figures:
    """Each method gives a Pillow image, or None if the run has nothing of that kind.

    Those that need images draw a fixed sample of the validation and target images.

    Example:
        dgtf.Figures("runs/pacs_vdn_sketch_seed0").style_swaps().save("swaps.png")
    """

    def __init__(self, run: str | Path, *, data: str | Path | None = None) -> None:
        self._run = Run.finished(run)
        self._root = None if data is None else open_data(locate(data)).root
        self._classes = self._run.result["classes"]
        self._roles = ["validation"] if self._run.result["target_accuracy"] is None else ["validation", "target"]

    def curves(self) -> Image.Image:
        """Each logged value against the step."""
        history = self._run.history
        names = dict.fromkeys(name for record in history for name in record if name != "step")
        points = {name: np.array([(r["step"], r[name]) for r in history if name in r]).T for name in names}
        return charts.lines({name: {name: (steps, values)} for name, (steps, values) in points.items()}, "step")

    def accuracy(self) -> Image.Image:
        """Each class's recall in each domain, in percent."""
        domains = self._run.result["domains"]
        shares = [[scores["recall"].get(name, np.nan) for name in self._classes] for scores in domains.values()]
        rows = [f"{name} (target)" if scores["role"] == "target" else name for name, scores in domains.items()]
        return charts.heatmap(np.array(shares), rows, self._classes, "class", "domain")

    def confusion(self) -> Image.Image:
        """What each class is taken for on the target, or on validation if there is none, in percent."""
        counts = np.zeros((len(self._classes), len(self._classes)))
        np.add.at(counts, (self._tested.labels, self._tested.probabilities.argmax(axis=1)), 1)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        return charts.heatmap(shares, self._classes, self._classes, "predicted", "true")

    def mistakes(self) -> Image.Image | None:
        """The most confident mistakes, by true and predicted class."""
        tested = self._tested
        labels, guesses, confidence = tested.labels, tested.probabilities.argmax(1), tested.probabilities.max(1)
        wrong = np.flatnonzero(guesses != labels)
        kinds: dict[str, list[int]] = {}
        for row in wrong[np.argsort(-confidence[wrong])][:40]:
            kinds.setdefault(f"{self._classes[labels[row]][:13]} as {self._classes[guesses[row]][:13]}", []).append(row)
        rows = {kind: self._load(tested.rows[rows[:_SHOWN]])[0] for kind, rows in list(kinds.items())[:6]}
        return contact_sheet(rows) if rows else None

    def embeddings(self) -> Image.Image | None:
        """t-SNE of VDN's content (zc) and style (zd), or else of the last features, by class and by domain."""
        from sklearn.manifold import TSNE  # It is slow to import, and most reports do without.

        images, labels, domains = self._sample
        vdn, classifier = self._vdn, self._classifier
        stage = vdn.split if vdn else next(reversed(classifier.feature_shapes), None)
        if stage is None or len(images) < 8:
            return None
        maps = self._apply(lambda batch: classifier.up_to(stage, batch), images)
        codes = {"content zc" if vdn else "features": maps.mean(axis=tuple(range(1, maps.ndim - 1)))}
        if vdn:
            codes["style zd"] = self._apply(vdn.style_encoder, images)
        panels = {}
        for name, vectors in codes.items():
            points = TSNE(perplexity=min(30, len(vectors) / 4), init="random", random_state=0).fit_transform(vectors)
            panels[f"{name}, by class"] = points, np.array(self._classes)[labels]
            panels[f"{name}, by domain"] = points, domains
        return charts.scatter(panels)

    def style_swaps(self) -> Image.Image | None:
        """Two images of each domain, target included, each drawn in the style of the first in every row."""
        if not self._vdn:
            return None
        images, _, domains = self._some_of_each_domain(3)
        return contact_sheet(vdn_figures.style_swaps(self._vdn, images, domains, _SHOWN))

    def interpolations(self) -> Image.Image | None:
        """One image as its style code moves from its own to that of the image on the right."""
        if not self._vdn:
            return None
        images, _, domains = self._some_of_each_domain(3)
        return contact_sheet(vdn_figures.interpolations(self._vdn, images, domains))

    def failed_swaps(self) -> Image.Image | None:
        """The swaps that cost the true class the most probability."""
        if not self._vdn:
            return None
        images, labels, _ = self._sample

        def belief(each: np.ndarray) -> np.ndarray:
            return self._apply(self._classifier.probabilities, each)[np.arange(len(labels)), labels]

        return contact_sheet(vdn_figures.failed_swaps(self._vdn, images, belief, _SHOWN))

    def augmented(self) -> Image.Image | None:
        """What AugLearn's augmenter makes of some images."""
        if not isinstance(self._method, AugLearn):
            return None
        images = np.random.default_rng(0).permutation(self._some_of_each_domain(_SHOWN)[0])[:_SHOWN]
        return contact_sheet(self._method.illustrate(images.astype(np.float32))["augmented"])

    def fgsm(self) -> Image.Image:
        """The share of correct answers that one signed-gradient step flips, against its size."""
        return fgsm_chart({self._run.result["recipe"]: self})

    @cached_property
    def _fgsm_success(self) -> np.ndarray:
        images, labels, _ = self._load(self._shuffled(self._roles[-1])[:_ATTACKED])
        return fgsm_success(self._classifier, images, labels, FGSM_SIZES)

    @cached_property
    def _classifier(self) -> Classifier:
        return self._run.load_classifier()

    @cached_property
    def _method(self) -> Any:
        return self._run.load_method() if self._run.result["method"] in ("vdn", "auglearn") else None

    @cached_property
    def _vdn(self) -> VDN | None:
        method = getattr(self._method, "base", self._method)
        return method if isinstance(method, VDN) and method.settings.posterior else None

    @cached_property
    def _tested(self) -> Evidence:
        evidence = getattr(run_evidence(self._run, self._root), self._roles[-1])
        return evidence[evidence.labels >= 0]

    @cached_property
    def _sample(self) -> Sample:
        return self._some_of_each_domain(_PER_DOMAIN)

    def _some_of_each_domain(self, count: int) -> Sample:
        parts = [
            self._load(rows[rows.domains == name][:count])
            for rows in map(self._shuffled, self._roles)
            for name in rows.domain_names
        ]
        images, labels, domains = map(np.concatenate, zip(*parts, strict=True))
        return images, labels, domains

    def _shuffled(self, role: str) -> Index:
        rows = self._run.rows(role, self._root)
        return rows[
            np.random.default_rng(0).permutation(np.flatnonzero(label_numbers(rows.labels, self._classes) >= 0))
        ]

    def _load(self, rows: Index) -> Sample:
        data = self._run.recipe["data"]
        examples = Examples.load(
            rows, self._classes, tuple(data["image_size"]), data["resize"], Scale.stored(self._run.result.get("scale"))
        )
        if not len(examples):
            raise images_gone(rows)
        return examples.images.read(np.arange(len(examples))), examples.labels, examples.index.domains

    def _apply(self, function: Any, images: np.ndarray) -> np.ndarray:
        run = on_pixels(function, self._classifier)
        return np.concatenate([run(images[at : at + 32]) for at in range(0, len(images), 32)])


def fgsm_chart(runs: dict[str, Figures]) -> Image.Image:
    series = {name: (FGSM_SIZES, 100 * figures._fgsm_success) for name, figures in runs.items()}
    return charts.lines({"correct answers flipped (%)": series}, "step size, in grey levels of 255")


def images_gone(rows: Index) -> InputError:
    return InputError(f"The run's images are no longer in {rows.root}. Say where they are with --data PATH.")
