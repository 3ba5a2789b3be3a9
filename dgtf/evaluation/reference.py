"""What a model keeps of the domains that it knows: statistics, and no image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
from PIL import Image

from dgtf.evaluation.familiarity import Coder, Density, Ranks, cross_validated
from dgtf.evaluation.outputs import Outputs

_SIZED_IMAGES = 100
_AT_ONCE = 512
_TINY = 1e-12


@dataclass(frozen=True)
class Familiar:
    """Images that the network did not train on, of the domains that are to count as familiar.

    A label of -1 is unknown, and the predicted class stands in for it.
    """

    outputs: Outputs
    domains: np.ndarray
    labels: np.ndarray
    files: Sequence[Path]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            Outputs.joined(part.outputs for part in parts),
            np.concatenate([part.domains for part in parts]).astype(str),
            np.concatenate([part.labels for part in parts]),
            [path for part in parts for path in part.files],
        )

    @property
    def classes(self) -> np.ndarray:
        return np.where(self.labels < 0, self.outputs.logits.argmax(axis=1), self.labels)


@dataclass(frozen=True, eq=False)
class Cells:
    """Some features of each class in each domain: how many images there are, their mean, and their summed variance."""

    domains: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, domains: np.ndarray, labels: np.ndarray) -> Self:
        pairs, cells = np.unique(np.stack([domains, labels], axis=1), axis=0, return_inverse=True)
        members = [features[cells == cell] for cell in range(len(pairs))]
        counts, means = np.bincount(cells), np.array([each.mean(axis=0) for each in members])
        spreads = np.array([each.var(axis=0).sum() for each in members])
        usual = (counts @ spreads + features.var(axis=0).sum() + _TINY) / (len(features) - len(pairs) + 1)
        return cls(pairs[:, 0], counts, means, spreads + usual / counts)  # So that a cell of one image has some.

    def domain_means(self) -> np.ndarray:
        counts = (np.unique(self.domains)[:, None] == self.domains) * self.counts
        return counts @ self.means / counts.sum(axis=1, keepdims=True)


NO_CELLS = Cells(*np.zeros((4, 0)))


@dataclass(frozen=True)
class Reference:
    """`looks`, `sizes` and `class_shares` have a row for each of `domains`. `cells` are of the whitened codes."""

    domains: np.ndarray
    coder: Coder
    density: Density
    ranks: Ranks
    cells: Cells
    looks: np.ndarray
    look_spreads: np.ndarray
    sizes: np.ndarray
    class_shares: np.ndarray
    embeddings: Cells = NO_CELLS

    @classmethod
    def fit(
        cls, images: Familiar, sizes: Mapping[str, np.ndarray], trained: Sequence[Familiar] = ()
    ) -> tuple[Self, np.ndarray]:
        """Also gives each image's familiarity, as it is when the reference is fitted without that image.

        No file is opened for a domain whose usual size is among `sizes`. `trained` are more images of the same domains,
        which count only in `embeddings`.
        """
        outputs, (names, domains) = images.outputs, np.unique(images.domains.astype(str), return_inverse=True)
        members = [np.flatnonzero(domains == number) for number in range(len(names))]
        coder, (rests, distances) = Coder.fit(outputs), cross_validated(outputs, domains)
        codes = np.concatenate([coder(outputs)[:, :-2], rests], axis=1)
        density, ranks = Density.fit(codes, domains), Ranks.fit(distances)
        embedded = Familiar.joined([images, *trained])
        usual_sizes = [
            sizes[name] if name in sizes else usual_size([images.files[row] for row in rows.tolist()])
            for name, rows in zip(names, members, strict=True)
        ]
        reference = cls(
            names,
            coder,
            density,
            ranks,
            Cells.fit(codes @ density.whitener, domains, images.classes),
            np.array([outputs.looks[rows].mean(axis=0) for rows in members]),
            np.array([outputs.looks[rows].std(axis=0) for rows in members]),
            np.array(usual_sizes),
            np.array([class_shares(outputs.logits[rows]) for rows in members]),
            Cells.fit(embedded.outputs.embedding, np.searchsorted(names, embedded.domains), embedded.classes),
        )
        return reference, ranks(distances)

    def codes(self, outputs: Outputs) -> np.ndarray:
        """In the units of `cells`."""
        return self.coder(outputs) @ self.density.whitener

    def familiarity(self, outputs: Outputs, xp: ModuleType = np) -> Any:
        """The share of the familiar domains' own new images that are stranger than each of these."""
        if xp is np and len(outputs) > _AT_ONCE:  # Each image meets each domain, and there may be hundreds.
            starts = range(0, len(outputs), _AT_ONCE)
            return np.concatenate([self.familiarity(outputs[start : start + _AT_ONCE]) for start in starts])
        return self.ranks(self.density.distances(self.coder(outputs, xp), xp), xp)


def class_shares(logits: np.ndarray) -> np.ndarray:
    return np.bincount(logits.argmax(axis=1), minlength=logits.shape[1]) / len(logits)


def usual_size(files: Sequence[Path]) -> np.ndarray:
    """The median longer and shorter side in pixels, from some of the files' headers. Zeros if none can be read."""
    sides = []
    for path in files[:: -(-len(files) // _SIZED_IMAGES)]:
        try:
            with Image.open(path) as image:
                sides.append(sorted(image.size, reverse=True))
        except (OSError, ValueError, Image.DecompressionBombError):
            continue
    return np.median(sides or [[0, 0]], axis=0)
