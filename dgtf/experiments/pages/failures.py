"""Where a run fails at one site, whether anything would have warned of it, and which source labels look wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dgtf.data.batches import Examples
from dgtf.data.index import Index
from dgtf.data.pixels.decoding import UnreadableImage
from dgtf.data.pixels.resizing import load_image
from dgtf.data.protocol import label_numbers
from dgtf.evaluation.abstention import USUAL_AIM
from dgtf.evaluation.evidence import Evidence
from dgtf.evaluation.intervals import Interval
from dgtf.evaluation.labels import second_opinion, suspects
from dgtf.evaluation.saliency import grad_cam
from dgtf.evaluation.shift import Shift
from dgtf.evaluation.stored import run_thresholds
from dgtf.experiments import charts
from dgtf.experiments.figures import images_gone
from dgtf.experiments.pages.pictures import Picture, thumbnail_size
from dgtf.experiments.pages.sections import Sections
from dgtf.experiments.pages.subject import Subject
from dgtf.settings.scale import Scale

SURE = 0.9
_PAIRS, _PER_PAIR = 6, 4
_TABULATED_CLASSES = 30
_STRANGERS, _PICTURED_SUSPECTS, _LISTED_SUSPECTS = 6, 12, 500
_FEWEST_ANSWERS = 10  # Below this, a coverage curve is only noise.
# Training labels are checked unasked only if that takes seconds. A tiny image costs as much as one of 64 by 64.
_QUICK_PIXELS, _LEAST_PIXELS = 16_000_000, 64 * 64


@dataclass(frozen=True)
class Tile:
    """One image of a gallery. It has no picture if its file can no longer be read."""

    path: str
    note: str
    picture: Picture | None = None
    evidence: Picture | None = None


class Pair(NamedTuple):
    true: str
    predicted: str
    mistakes: int
    images: int
    tiles: list[Tile]


class Selection(NamedTuple):
    """The images that some rule would answer. `score` is None if there are none."""

    rule: str
    share: float
    score: Interval | None


class Coverage(NamedTuple):
    chart: Picture
    everything: Selection
    sure: Selection
    unabstained: Selection


class Strangeness(NamedTuple):
    site: str
    shift: Shift
    tiles: list[Tile]


class Doubt(NamedTuple):
    path: str
    label: str
    likelier: str
    role: str
    log_odds: float


class Labels(NamedTuple):
    checked: int
    unchecked: int
    doubted: int
    doubts: list[Doubt]
    tiles: list[Tile]


class Failures:
    """At the unseen `site`, or on validation if that is None."""

    def __init__(self, subject: Subject, site: str | None, sections: Sections, *, full: bool) -> None:
        self.subject, self.site, self.full, self.classes = subject, site, full, subject.classes
        data = subject.run.recipe["data"]
        self._sections, self._size, self._resize = sections, tuple(data["image_size"]), data["resize"]
        self._is_dinov2 = subject.run.recipe["model"]["backbone"] == "dinov2"  # It is slow, and has no maps to light.
        self._scale = Scale.stored(subject.result.get("scale"))

    def all(self) -> dict[str, Any]:
        parts = (self.confusion, self.mistakes, self.coverage, self.shifts, self.labels)
        made = self._sections.make({part.__name__: part for part in parts})
        return {"site": self.site, "where": f"at {self.site}" if self.site else "on validation", **made}

    def confusion(self) -> list[tuple[str, list[int]]] | None:
        """For each class, how many of its images were taken for each."""
        if len(self.classes) > _TABULATED_CLASSES:
            return None
        counts = np.zeros((len(self.classes), len(self.classes)), int)
        np.add.at(counts, (self._tested.labels, self._tested.probabilities.argmax(axis=1)), 1)
        return list(zip(self.classes, counts.tolist(), strict=True))

    def mistakes(self) -> list[Pair]:
        """The pairs of classes with the most confidence misplaced, and the surest mistakes of each."""
        tested = self._tested
        guesses, confidence = tested.probabilities.argmax(axis=1), tested.probabilities.max(axis=1)
        wrong = np.flatnonzero(~tested.correct)
        by_pair: dict[tuple[int, int], list[int]] = {}
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")]:
            by_pair.setdefault((tested.labels[row], guesses[row]), []).append(row)
        pairs = sorted(by_pair, key=lambda pair: -confidence[by_pair[pair]].sum())[:_PAIRS]
        shown = [row for pair in pairs for row in by_pair[pair][:_PER_PAIR]]
        notes = [f"confidence {confidence[row]:.2f}" for row in shown]
        tiles = dict(
            zip(shown, self._tiles(tested.rows, list(tested.rows.paths[shown]), notes, guesses[shown]), strict=True)
        )
        return [
            Pair(
                self.classes[true],
                self.classes[guess],
                len(by_pair[true, guess]),
                int((tested.labels == true).sum()),
                [tiles[row] for row in by_pair[true, guess][:_PER_PAIR]],
            )
            for true, guess in pairs
        ]

    def coverage(self) -> Coverage:
        tested, evidence = self._tested, self.subject.evidence
        marks = self.subject.marks_of(tested)
        point = run_thresholds(self.subject.run, self.subject.data.root).at(USUAL_AIM)

        def selection(rule: str, answered: np.ndarray) -> Selection:
            return Selection(rule, float(answered.mean()), marks[answered].score() if answered.any() else None)

        curves = _curves(tested)
        series = {f"by {name}": curves[name] for name in ("confidence", "familiarity")}
        if self.site:
            series["validation, by confidence"] = _curves(evidence.validation)["confidence"]
        chart = charts.lines({"accuracy of the answers (%)": series}, "share of images answered (%)", (4.4, 3.4))
        return Coverage(
            Picture.of_chart(chart),
            selection("Every image", np.ones(len(tested), bool)),
            selection(f"Confidence of {SURE} or more", tested.probabilities.max(axis=1) >= SURE),
            selection(f"With --abstain {USUAL_AIM:.0%}", ~point.withholds(tested.probabilities, tested.familiarity)),
        )

    def shifts(self) -> list[Strangeness]:
        """For every unseen site, this one first. Only this one's least familiar images are shown."""
        found = []
        for site, shift in sorted(self.subject.evidence.shifts().items(), key=lambda item: item[0] != self.site):
            strangers = shift.least_familiar[: _STRANGERS if site == self.site else 0]
            paths = [self._as_listed(Path(each["path"])) for each in strangers]
            notes = [f"called {each['label']}" for each in strangers]
            found.append(Strangeness(site, shift, self._tiles(self._tested.rows, paths, notes)))
        return found

    def labels(self) -> Labels:
        validation = self.subject.evidence.validation
        validation = validation[validation.labels >= 0]
        judged = {"validation": (validation.rows, validation.labels, validation.outputs.logits)}
        rows = self.subject.run.rows("train", self.subject.data.root)
        rows = rows[label_numbers(rows.labels, self.classes) >= 0]
        pixels = len(rows) * max(self._size[0] * self._size[1], _LEAST_PIXELS)
        if (self.full or (pixels <= _QUICK_PIXELS and not self._is_dinov2)) and any(map(Path.exists, rows.files)):
            examples = Examples.load(self.subject.grouped(rows), self.classes, self._size, self._resize, self._scale)
            if len(examples):
                judged["training"] = examples.index, examples.labels, second_opinion(self.subject.classifier, examples)
        doubts = [
            Doubt(index.paths[row], self.classes[labels[row]], self.classes[likelier], role, log_odds)
            for role, (index, labels, scores) in judged.items()
            for row, likelier, log_odds in suspects(scores, labels)
        ]
        doubts.sort(key=lambda doubt: -doubt.log_odds)
        pictured = doubts[:_PICTURED_SUSPECTS]
        notes = [f"labelled {doubt.label}, looks like {doubt.likelier}" for doubt in pictured]
        checked = sum(len(index) for index, *_ in judged.values())
        tiles = self._tiles(rows, [doubt.path for doubt in pictured], notes)
        return Labels(checked, 0 if "training" in judged else len(rows), len(doubts), doubts[:_LISTED_SUSPECTS], tiles)

    @cached_property
    def _tested(self) -> Evidence:
        evidence = self.subject.evidence
        tested = evidence.target[evidence.target.rows.domains == self.site] if self.site else evidence.validation
        if not (tested.labels >= 0).any():
            raise images_gone(tested.rows)
        return tested[tested.labels >= 0]

    def _as_listed(self, file: Path) -> str:
        root = self._tested.rows.root
        return (file.relative_to(root) if file.is_relative_to(root) else file).as_posix()

    def _tiles(
        self, among: Index, paths: Sequence[str], notes: Sequence[str], classes: np.ndarray | None = None
    ) -> list[Tile]:
        """The images as the model sees them, and with `classes`, where it finds its evidence for those."""
        tiles, images = list(map(Tile, paths, notes)), {}
        for number, path in enumerate(paths):
            try:
                images[number] = load_image(among.root / path, self._size, self._resize, self._scale)
            except UnreadableImage:
                continue
            tiles[number] = replace(tiles[number], picture=Picture.thumbnail(images[number]))
        if tiles and not images:
            self._sections.note(images_gone(among))
        if images and classes is not None and not self._is_dinov2:
            heats = grad_cam(self.subject.classifier, np.stack(list(images.values())), classes[list(images)])
            for (number, image), heat in zip(images.items(), [] if heats is None else heats, strict=False):
                lit = charts.heat_over(image, heat, thumbnail_size(image))
                tiles[number] = replace(tiles[number], evidence=Picture.of_photo(lit))
        return tiles


def _curves(evidence: Evidence) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """In percent."""
    least = min(_FEWEST_ANSWERS / len(evidence), 0.5)
    return {
        name: (100 * shares[shares >= least], 100 * accuracy[shares >= least])
        for name, (shares, accuracy) in evidence.coverage().items()
    }
