"""What a run keeps of its classifier's answers, so that nothing needs to run the network over those images again."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from scipy.special import softmax

from dgtf import files
from dgtf.data.batches import Examples
from dgtf.data.index import Index
from dgtf.data.protocol import label_numbers
from dgtf.errors import InputError
from dgtf.evaluation.abstention import Thresholds
from dgtf.evaluation.archives import FORMAT, read_arrays, write_arrays
from dgtf.evaluation.coverage import accuracy_by_coverage
from dgtf.evaluation.outputs import Observer, Outputs
from dgtf.evaluation.reference import Cells, Familiar, Reference
from dgtf.evaluation.scores import fit_temperature
from dgtf.evaluation.shift import FEWEST_IMAGES, Shift, find_shift
from dgtf.evaluation.sources import Sources
from dgtf.networks.classifier import Classifier
from dgtf.runs import Run

log = logging.getLogger(__name__)

_FITTED_IMAGES = 3000


@dataclass(frozen=True)
class Evidence:
    """The answers for some labelled images. A label of -1 is a class that the model lacks."""

    rows: Index
    labels: np.ndarray
    outputs: Outputs
    probabilities: np.ndarray
    familiarity: np.ndarray

    @classmethod
    def of(cls, rows: Index, classes: list[str], outputs: Outputs, temperature: float, familiarity: np.ndarray) -> Self:
        probabilities = softmax(outputs.logits / temperature, axis=1) if len(outputs) else outputs.logits
        return cls(rows, label_numbers(rows.labels, classes), outputs, probabilities, familiarity)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @property
    def correct(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1) == self.labels

    def thresholds(self) -> Thresholds:
        """For validation images."""
        known = self[self.labels >= 0]
        return Thresholds.fit(known.probabilities.max(axis=1), known.correct, "validation")

    def coverage(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Coverage and accuracy under each way of choosing what to answer."""
        known = self[self.labels >= 0]
        scores = {"confidence": known.probabilities.max(axis=1), "familiarity": known.familiarity}
        return {name: accuracy_by_coverage(known.correct, each) for name, each in scores.items()}


@dataclass(frozen=True)
class RunEvidence:
    """`target` is empty if there is none. Validation's familiarity is cross-validated."""

    classes: list[str]
    reference: Reference
    validation: Evidence
    target: Evidence

    def with_target(self, rows: Index, outputs: Outputs, temperature: float) -> Self:
        familiarity = self.reference.familiarity(outputs)
        return replace(self, target=Evidence.of(rows, self.classes, outputs, temperature, familiarity))

    def shifts(self) -> dict[str, Shift]:
        """What `dgtf shift` finds in each target domain that has enough images."""
        sites = {name: self.target[self.target.rows.domains == name] for name in self.target.rows.domain_names}
        return {
            name: find_shift(self.reference, site.outputs, site.rows.files, self.classes)
            for name, site in sites.items()
            if len(site) >= FEWEST_IMAGES
        }

    def save(self, run: Run) -> None:
        write_arrays(run.reference_file, self.reference)
        write_arrays(run.outputs_file, _Stored(_StoredRole.of(self.validation), _StoredRole.of(self.target)))


def calibrate(classifier: Classifier, validation: Examples, outputs: Outputs, also: Sequence[Familiar]) -> RunEvidence:
    """Sets the classifier's temperature, and fits its reference. `outputs` are its own, for `validation`."""
    classifier.temperature = fit_temperature(validation.labels, outputs.logits)
    return fit_reference(classifier, validation.index, outputs, also)


def run_evidence(run: Run, root: Path | None = None) -> RunEvidence:
    """As the run stored it. For an older run it is worked out from the images, under `root` if they have moved."""
    if not (run.outputs_file.exists() and run.reference_file.exists()):
        return _stored(run, _worked_out(run, root, is_whole=True), root)
    return _stored(run, run, root)


def run_validation(run: Run, root: Path | None = None) -> RunEvidence:
    """The same, but that an older run's target is not worked out."""
    is_stored = run.outputs_file.exists() and run.reference_file.exists()
    return _stored(run, run if is_stored else _worked_out(run, root, is_whole=False), root)


def run_reference(run: Run, root: Path | None = None) -> Reference:
    if run.reference_file.exists():
        stored = read_arrays(run.reference_file, Reference)
        if len(stored.embeddings.counts) or not run.outputs_file.exists():
            return stored
    return run_validation(run, root).reference


def run_thresholds(run: Run, root: Path | None = None) -> Thresholds:
    """An adapted run stores its own. Any other's are those of its validation images."""
    if run.thresholds_file.exists():
        return read_arrays(run.thresholds_file, Thresholds, "Restore it from a copy, or adapt again.")
    return run_validation(run, root).validation.thresholds()


def evidence_from(classifier: Classifier, observe: Observer, rows: Index) -> RunEvidence:
    """For a classifier that has no run, from images of its sources that it did not train on."""
    examples = Examples.for_classifier(rows[_fitted_rows(rows)], classifier)
    if len(examples) < FEWEST_IMAGES:
        raise InputError(f"{rows.root} has only {len(examples)} readable images. Give about 200 of each source.")
    return fit_reference(classifier, examples.index, observe(examples), ())


@dataclass(frozen=True)
class _StoredRole:
    paths: np.ndarray
    outputs: Outputs
    familiarity: np.ndarray

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        return cls(evidence.rows.paths.astype(str), evidence.outputs, evidence.familiarity)


@dataclass(frozen=True)
class _Stored:
    validation: _StoredRole
    target: _StoredRole


def _stored(run: Run, holder: Run, root: Path | None) -> RunEvidence:
    classes, roles = run.result["classes"], []
    for role, stored in vars(read_arrays(holder.outputs_file, _Stored)).items():
        rows = run.rows(role, root)
        rows = rows[np.isin(rows.paths.astype(str), stored.paths)]  # Some may have been lost before it was worked out.
        if rows.paths.tolist() != stored.paths.tolist():
            raise InputError(f"{holder.outputs_file} is not of this run's images. Delete it, to have it worked out.")
        roles.append(Evidence.of(rows, classes, stored.outputs, run.result["temperature"], stored.familiarity))
    reference = read_arrays(holder.reference_file, Reference)
    if not len(reference.embeddings.counts) and reference.domains.tolist() == roles[0].rows.domain_names:  # dgtf 0.2's.
        known = roles[0][_fitted_rows(roles[0].rows)]
        domains = np.unique(known.rows.domains, return_inverse=True)[1]
        reference = replace(reference, embeddings=Cells.fit(known.outputs.embedding, domains, known.labels))
    return RunEvidence(classes, reference, *roles)


def _worked_out(run: Run, root: Path | None, *, is_whole: bool) -> Run:
    """A folder in the cache, since a finished run is never written to."""

    def fill(folder: Path) -> None:
        rows = run.rows("validation", root)
        if not any(map(Path.exists, rows.files)):
            raise InputError(
                f"{run.path} does not store what its sources look like, and its images are no longer in {rows.root}. "
                "Say where they are with --data PATH."
            )
        log.info("%s is from an earlier dgtf, so its images are read once more.", run.path)
        classifier = run.load_classifier()
        observe, validation = Observer(classifier), Examples.for_classifier(rows, classifier)
        if not len(validation):
            raise InputError(f"No validation image in {rows.root} can be read. Restore them, or pass --data PATH.")
        train, also = run.rows("train", root), []
        if set(train.domains) - set(rows.domains):
            also = Sources.sample(classifier, observe, train, rows).stand_ins(rows)
        evidence = fit_reference(classifier, validation.index, observe(validation, "Validating"), also)
        if is_whole:
            target = Examples.for_classifier(run.rows("target", root), classifier)
            evidence = evidence.with_target(target.index, observe(target, "Testing"), classifier.temperature)
        evidence.save(Run(folder))

    stamps = [files.stamp(path.resolve()) for path in (run.classifier_file, run.split_file)]
    roles = ("validation", "target") if is_whole else ("validation",)
    missing = [str(path) for role in roles for path in run.rows(role, root).files if not path.exists()]
    # So an answer from part of the images is not kept once the rest are back.
    identity = (FORMAT, stamps, is_whole, *missing)
    return Run(files.cached_folder("evidence", identity, fill))


def fit_reference(
    classifier: Classifier,
    validation: Index,
    outputs: Outputs,
    also: Sequence[Familiar],
    sizes: Mapping[str, np.ndarray] | None = None,
) -> RunEvidence:
    """`also` are more images to count as familiar, such as a site's. `sizes` are as for `Reference.fit`."""
    chosen = _fitted_rows(validation)
    rows = validation[chosen]
    parts = [
        Familiar(outputs[chosen], rows.domains, label_numbers(rows.labels, classifier.class_names), rows.files),
        *also,
    ]
    images = Familiar(
        Outputs.joined(part.outputs for part in parts),
        np.concatenate([part.domains for part in parts]),
        np.concatenate([part.labels for part in parts]),
        [path for part in parts for path in part.files],
    )
    reference, held_out = Reference.fit(images, sizes or {})
    familiarity = reference.familiarity(outputs)
    familiarity[chosen] = held_out[: len(chosen)]
    evidence = Evidence.of(validation, classifier.class_names, outputs, classifier.temperature, familiarity)
    return RunEvidence(classifier.class_names, reference, evidence, evidence[np.arange(0)])


def _fitted_rows(rows: Index) -> np.ndarray:
    return _evenly(rows.domains, max(_FITTED_IMAGES // len(rows.domain_names), 20))


def _evenly(domains: np.ndarray, most: int) -> np.ndarray:
    """The places of up to `most` rows from all through each domain, in order."""
    places = [np.arange(0)]
    for name in set(domains):
        rows = np.flatnonzero(domains == name)
        places.append(rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).round().astype(int)])
    return np.sort(np.concatenate(places))
