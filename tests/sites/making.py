"""Made-up sites, and made-up outputs whose right answers are known."""

import csv
from types import SimpleNamespace

import numpy as np
from PIL import Image

from dgtf.evaluation.outputs import Outputs
from dgtf.evaluation.reference import Familiar, Reference
from dgtf.evaluation.sources import Sources
from dgtf.sites.unlabelled import Origin
from tests.helpers import CLASSES, write_image

CENTRES = np.random.default_rng(0).normal(size=(5, 30)) * 0.6  # The model knows the first four.


def write_site(root, look, classes=CLASSES, per_class=20, seed=1):
    """As the sources' images, with `look` applied. A fourth class has a bar down its side."""
    random = np.random.default_rng(seed)
    for name in classes:
        for number in range(per_class):
            pixels = random.integers(0, 40, (24, 27, 3)) + 50
            bar = np.s_[8 * CLASSES.index(name) : 8 * CLASSES.index(name) + 8] if name in CLASSES else np.s_[:, :9]
            pixels[bar] += 120
            write_image(root / name / f"{number}.png", look(pixels).astype(np.uint8))
    return root


def negative(pixels):
    return 255 - pixels


def recompressed(path, to):
    to.parent.mkdir(parents=True, exist_ok=True)
    Image.open(path).save(to, quality=95)
    return to


def rows_of(sheet):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def fill_in(sheet, count):
    """Labels the first rows by their folders' names."""
    header, *rows = rows_of(sheet)
    for row in rows[:count]:
        row[1] = row[0].split("/")[-2]
    with sheet.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def gaussian(labels, offset=0.0, seed=0):
    """Outputs of a model that is Bayes's at its sources, where `offset` is nil."""
    random, known = np.random.default_rng(seed), CENTRES[:4]
    embedding = CENTRES[labels] + offset + random.normal(size=(len(labels), 30))
    logits = embedding @ known.T - (known**2).sum(axis=1) / 2
    return Outputs(logits, embedding, np.zeros((len(labels), 0)), random.normal(50, 5, (len(labels), 6)))


def gaussian_origin(*, is_transformer=True):
    labels, domains = np.arange(480) % 4, np.full(480, "source")
    reference, _ = Reference.fit(Familiar(gaussian(labels, seed=98), domains, labels, []), {"source": np.zeros(2)})
    sources = Sources(domains, labels, domains, gaussian(labels, seed=99), np.zeros((2, 4, 0)))
    return Origin(sources, reference, 1.0, is_transformer, None, None)


def examples(labels, groups=None):
    groups = np.full(len(labels), "") if groups is None else groups
    return SimpleNamespace(labels=labels, index=SimpleNamespace(groups=groups))
