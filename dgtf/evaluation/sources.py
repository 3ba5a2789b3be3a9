"""What a run keeps of some of its training images, so that adapting need not read them."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from dgtf import files
from dgtf.data.batches import Examples
from dgtf.data.index import Index
from dgtf.data.places import ranks_within
from dgtf.errors import InputError
from dgtf.evaluation.archives import FORMAT, read_arrays, write_arrays
from dgtf.evaluation.moments import class_moments
from dgtf.evaluation.outputs import Observe, Observer, Outputs
from dgtf.evaluation.reference import Familiar
from dgtf.networks.classifier import Classifier
from dgtf.runs import Run

log = logging.getLogger(__name__)

_FEWEST, _PER_CLASS, _MOST = 480, 12, 3000
_STAND_INS = 200


@dataclass(frozen=True)
class Sources:
    """A row for each image, but for `moments`, which are those of `class_moments`."""

    paths: np.ndarray
    labels: np.ndarray
    domains: np.ndarray
    outputs: Outputs
    moments: np.ndarray

    @classmethod
    def sample(
        cls, classifier: Classifier, observe: Observe, train: Index, validation: Index, decoded: Examples | None = None
    ) -> Self:
        """`decoded` has the images of `train`, perhaps at another size."""
        places = sampled_places(train, len(classifier.class_names))
        places = np.union1d(places, _stand_in_places(train, validation))
        if decoded is not None and decoded.images.size == classifier.image_size:
            examples = decoded[places]
        else:
            examples = Examples.for_classifier(train[places], classifier)
        rows, outputs = examples.index, observe(examples, "Sampling the sources")
        moments = class_moments(classifier, examples).astype(np.float32)
        return cls(rows.paths.astype(str), examples.labels, rows.domains.astype(str), outputs, moments)

    def stand_ins(self, validation: Index) -> list[Familiar]:
        """The images of each source that validation lacks, as when a domain of its own validates."""
        return [self._familiar(~np.isin(self.domains, validation.domain_names), validation.root)]

    def of_domains(self, validation: Index) -> Familiar:
        """The images of each source that validation has too."""
        return self._familiar(np.isin(self.domains, validation.domain_names), validation.root)

    def _familiar(self, rows: np.ndarray, root: Path) -> Familiar:
        paths = [root / path for path in self.paths[rows]]
        return Familiar(self.outputs[rows], self.domains[rows], self.labels[rows], paths)


def run_sources(run: Run, classifier: Classifier, observe: Observer, root: Path | None = None) -> Sources:
    """As the run stored them. An older run's images are read once, under `root` if they have moved, into the cache."""
    if run.sources_file.exists():
        return read_arrays(run.sources_file, Sources)

    def fill(folder: Path) -> None:
        log.info("%s is from an earlier dgtf, so some of its training images are read once.", run.path)
        train = run.rows("train", root)
        sources = Sources.sample(classifier, observe, train, run.rows("validation", root))
        if len(sources.paths) < len(sampled_places(train, len(classifier.class_names))) / 2:
            raise InputError(f"The run's images are no longer in {train.root}. Say where they are with --sources PATH.")
        write_arrays(Run(folder).sources_file, sources)

    stamps = [files.stamp(path.resolve()) for path in (run.classifier_file, run.split_file)]
    return read_arrays(Run(files.cached_folder("sources", (FORMAT, stamps), fill)).sources_file, Sources)


def sampled_places(train: Index, classes: int) -> np.ndarray:
    """Equally many of each class, and within a class of each domain, as far as they go."""
    random = np.random.default_rng(0)
    within_cell = ranks_within(train.labels + "/" + train.domains, random.random(len(train)))
    within_class = ranks_within(train.labels, within_cell + random.random(len(train)))
    return np.sort(np.argsort(within_class, kind="stable")[: np.clip(_PER_CLASS * classes, _FEWEST, _MOST)])


def _stand_in_places(train: Index, validation: Index) -> np.ndarray:
    within_domain = ranks_within(train.domains, np.random.default_rng(0).random(len(train)))
    return np.flatnonzero(~np.isin(train.domains, validation.domain_names) & (within_domain < _STAND_INS))
