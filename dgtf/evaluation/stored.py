"""What a run keeps of its classifier's answers, so that nothing needs to run the network over those images again."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from dgtf import files
from dgtf.data.batches import Examples
from dgtf.errors import InputError
from dgtf.evaluation.abstention import Thresholds
from dgtf.evaluation.archives import FORMAT, read_arrays, write_arrays
from dgtf.evaluation.calibration import fit_reference, fitted_rows
from dgtf.evaluation.evidence import Evidence, RunEvidence
from dgtf.evaluation.outputs import Observer, Outputs
from dgtf.evaluation.reference import Cells, Reference
from dgtf.evaluation.sources import Sources
from dgtf.runs import Run

log = logging.getLogger(__name__)


def save_evidence(evidence: RunEvidence, run: Run) -> None:
    write_arrays(run.reference_file, evidence.reference)
    write_arrays(run.outputs_file, _Stored(_StoredRole.of(evidence.validation), _StoredRole.of(evidence.target)))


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
        known = roles[0][fitted_rows(roles[0].rows)]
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
        save_evidence(evidence, Run(folder))

    stamps = [files.stamp(path.resolve()) for path in (run.classifier_file, run.split_file)]
    roles = ("validation", "target") if is_whole else ("validation",)
    missing = [str(path) for role in roles for path in run.rows(role, root).files if not path.exists()]
    # So an answer from part of the images is not kept once the rest are back.
    identity = (FORMAT, stamps, is_whole, *missing)
    return Run(files.cached_folder("evidence", identity, fill))
