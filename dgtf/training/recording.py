"""Writes a run folder."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from filelock import FileLock, Timeout

from dgtf import __version__, files, progress
from dgtf.data.batches import Examples
from dgtf.data.checks import inspection
from dgtf.data.checks.copies import twins_among
from dgtf.data.index import Index, fold, joined
from dgtf.data.pixels.scaling import misfits_by_domain
from dgtf.data.pixels.sheets import contact_sheet
from dgtf.data.protocol import in_groups_of, with_copies_grouped
from dgtf.deploy.exporting import Publisher
from dgtf.errors import InputError
from dgtf.evaluation.abstention import USUAL_AIM
from dgtf.evaluation.archives import write_arrays
from dgtf.evaluation.calibration import calibrate
from dgtf.evaluation.evidence import Evidence, RunEvidence
from dgtf.evaluation.outputs import Observe
from dgtf.evaluation.scores import MEASURES, NO_SCORES, mean_scores, score, score_by_domain, unknown_classes
from dgtf.evaluation.sources import Sources
from dgtf.evaluation.stored import save_evidence
from dgtf.findings import Finding, learning_findings, warn_of
from dgtf.networks.classifier import Classifier
from dgtf.networks.hub import with_commit
from dgtf.networks.precision import float32_copy
from dgtf.runs import FORMAT, Run
from dgtf.training.planning.provenance import check_same_images
from dgtf.training.planning.request import check_folder, has_progress
from dgtf.training.sources import ROLES, load_target
from dgtf.training.trainer import Trainer

_PICTURED = 12


class Recorder:
    """Only the chief calls `begin`, `log` and `finish`. It holds the folder's lock from `begin` to `close`."""

    def __init__(self, run: Run, trainer: Trainer) -> None:
        self.run, self.trainer, self._lock = run, trainer, FileLock(run.path / ".lock", timeout=0)
        self.split: dict[str, Any] = {
            "format": FORMAT,
            "root": str(trainer.train.index.root),
            "columns": ["path", "class", "domain", "checksum", "fingerprint", "group", "likeness"],
            "scale": trainer.images.scale.to_json(),
            **trainer.images.recorded(),
        }
        self.recipe = trainer.recipe.settled(model={"weights": with_commit(trainer.recipe.model.weights)})
        self.findings: list[Finding] = []

    def begin(self, *, resume: bool) -> dict[str, Any] | None:
        """Takes the folder and restores its checkpoint. If another process has just finished it, gives that result."""
        self.run.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"Another process is training in {self.run.path}. Wait for it, or choose another --out."
            ) from None
        check_folder(self.run, resume=resume)  # Again, now that no other process can change it.
        if self.run.is_finished:
            return self.run.result
        if has_progress(self.run):
            check_same_images(self.run, {role: self.split[role] for role in ROLES})
        else:
            files.remove(self.run.path / "logs")
        for folder in (self.run.path, self.run.checkpoints):
            files.clear_leftovers(folder)
        files.write_json(self.run.split_file, self.split, indent=None)
        files.write_text(self.run.recipe_file, self.recipe.to_toml())
        self.tensorboard = tf.summary.create_file_writer(str(self.run.path / "logs"))
        self._check_sources()
        self.trainer.restore(self.run.checkpoints)
        return None

    def close(self) -> None:
        self._lock.release()

    def log(self, record: dict[str, float]) -> None:
        with self.tensorboard.as_default(step=record["step"]):
            for name in record.keys() - {"step"}:
                tf.summary.scalar(name, record[name])
        if any(name.startswith("val_") for name in record):
            self._draw(int(record["step"]))

    def finish(self, index: Index, *, exports: bool) -> dict[str, Any]:
        """Saves the model before it reads the target, so that nothing in the target can cost it."""
        run, trainer = self.run, self.trainer
        self._draw(trainer.recipe.train.steps)
        self.tensorboard.close()
        files.write_json(run.history_file, {"format": FORMAT, "records": trainer.journal.records}, indent=None)

        # What is measured is what ships, and that is float32.
        is_float32 = trainer.method.compute_dtype == "float32" and trainer.replicas == 1
        method = float32_copy(trainer.method) if trainer.method.auxiliary_groups() else None
        classifier = (method or trainer.method).classifier
        classifier = classifier if method or is_float32 else float32_copy(classifier)
        observe = trainer.observer(classifier)
        sources = Sources.sample(classifier, observe, trainer.train.index, trainer.validation.index, trainer.train)
        outputs = trainer.validation_outputs or observe(trainer.validation, "Validating")
        evidence = calibrate(classifier, trainer.validation, outputs, sources)
        _save(classifier, run.classifier_file)
        if method is not None:
            _save(method, run.method_file)

        result = self._describe(classifier)
        self._add_scores(result, "val", evidence.validation, trainer.validation.unreadable)
        evidence = self._test(result, load_target(trainer.plan, index, classifier.scale), observe, evidence)
        save_evidence(evidence, run)
        write_arrays(run.sources_file, sources)
        self._note(learning_findings(result, trainer.journal.records))
        result["findings"] = list(map(asdict, self.findings))

        files.remove(run.path / "savedmodel")  # A run that was killed just here has left one.
        if exports:
            point = evidence.validation.thresholds().at(USUAL_AIM)
            publisher = Publisher(classifier, result, self.recipe.values(), trainer.validation.index, point)
            # A probe in half precision has the served model's labels, but not quite its probabilities.
            is_exact = is_float32 or not self.recipe.train.probe_only
            measured = evidence.validation.probabilities if is_exact else None
            with progress.task("Exporting", 1):
                publisher.savedmodel(run.path / "savedmodel", evidence.reference, measured, short=True)
        files.write_json(run.result_file, {**result, "processor_seconds": trainer.processor_seconds})
        files.remove(run.checkpoints)
        return run.result

    def _note(self, findings: Iterable[Finding]) -> None:
        self.findings += (new := list(findings))
        warn_of(new)

    def _check_sources(self) -> None:
        images = self.trainer.images
        train, validation, dropped = (getattr(images, role).index for role in ROLES)
        self._note(self.trainer.plan.findings)
        self._note(inspection.passed_over_findings(train.passed_over))
        self._note(inspection.unreadable_findings("source", images.unreadable))
        self._note(misfits_by_domain(joined(train, validation), images.scale))
        rows = [row for part in (train, validation, dropped) for row in inspection.rows_of(part, "source")]
        self._note(inspection.duplicate_findings(images.first_copies, rows))
        firsts, start = images.first_copies, len(train)
        copies = start + np.flatnonzero(firsts[start:] < start)
        pairs = [f"{rows[row].path} = {rows[firsts[row]].path}" for row in copies]
        self._note(inspection.validation_copy_findings(pairs, kept=int((copies < start + len(validation)).sum())))

    def _test(self, result: dict[str, Any], tested: Examples, observe: Observe, evidence: RunEvidence) -> RunEvidence:
        """Scores the target without the images that training has seen."""
        train, validation, scale = self.trainer.train, self.trainer.validation, self.trainer.images.scale
        seen, paths = [*train.index.files, *validation.index.files], [*train.index.paths, *validation.index.paths]
        prints = train.images.prints + validation.images.prints
        places, pictures = twins_among(seen, prints, tested.index.files, tested.images.prints, scale)
        twins, is_new = [None if place < 0 else paths[place] for place in places], places < 0
        sources = joined(train.index, validation.index)
        is_new &= ~(is_shared := in_groups_of(tested.index, sources))
        self._note(inspection.shared_group_findings(tested.index, sources, left_out=int(is_shared.sum())))
        tested = replace(tested, index=with_copies_grouped(tested.index, pictures))
        unseen, copies = tested[is_new], tested[~is_new]
        evidence = evidence.with_target(unseen.index, observe(unseen, "Testing"), result["temperature"])
        self._add_scores(result, "target", evidence.target, tested.unreadable)
        result["target_overlap"] = len(copies)
        for name in self.trainer.plan.targets:  # One that is nothing but copies keeps its row.
            scores = result["domains"].setdefault(name, {"role": "target", **NO_SCORES})
            scores["overlap"] = int((copies.index.domains == name).sum())
        self._note(inspection.overlap_findings(tested.index, twins, "The target's scores leave them out."))
        self._note(inspection.unreadable_findings("target", tested.unreadable))
        self._note(misfits_by_domain(tested.index, scale))
        self._note(inspection.duplicate_findings(pictures[is_new], inspection.rows_of(unseen.index, "test")))
        split = {**self.split, "target": unseen.recorded(), "overlap": copies.recorded()}
        files.write_json(self.run.split_file, split, indent=None)
        return evidence

    def _describe(self, classifier: Classifier) -> dict[str, Any]:
        trainer = self.trainer
        recipe, journal = trainer.recipe, trainer.journal
        images = journal.timed_steps * recipe.train.batch_size
        targets = trainer.plan.targets
        return {
            "format": FORMAT,
            "dgtf": __version__,
            "recipe": recipe.name,
            "method": recipe.method.name,
            "weights": self.recipe.model.weights,
            "seed": recipe.train.seed,
            "steps": recipe.train.steps,
            "selected_step": trainer.selected_step,
            "batch_size": recipe.train.batch_size,
            "domains_per_step": trainer.plan.domains_per_step,
            "precision": trainer.method.dtype_policy.name,
            "xla": bool(trainer.method.jit_compile) or trainer.compiles_in_parts,
            "replicas": trainer.replicas,
            "images_per_second": images / journal.timed_seconds if images else None,
            "classes": trainer.classes,
            "class_mapping": trainer.train.index.class_mapping,
            "data_notes": list(trainer.train.index.notes),
            "sources": trainer.train.index.domain_names,
            "target": recipe.data.target if targets else None,
            "targets": targets,
            "target_seen_in_tuning": not set(map(fold, targets)).isdisjoint(map(fold, recipe.tune.seen_domains)),
            "split": "dgtf" if trainer.plan.sources.split_by_dgtf else "given",
            "train_images": len(trainer.train),
            "metric": recipe.train.metric,
            "temperature": classifier.temperature,
            "scale": classifier.scale.to_json(),
            "domains": {},
        }

    def _add_scores(self, result: dict[str, Any], prefix: str, evidence: Evidence, unreadable: dict[str, str]) -> None:
        classes, labels, probabilities = self.trainer.classes, evidence.labels, evidence.probabilities
        by_domain = score_by_domain(labels, probabilities, evidence.rows.domains, classes)
        # Targets count equally, as in the papers' tables. Validation's images do.
        overall = mean_scores(by_domain.values()) if prefix == "target" else score(labels, probabilities, classes)
        for name in MEASURES:
            result[f"{prefix}_{name}"] = overall[name]
        result[f"{prefix}_unknown_classes"] = unknown_classes(labels, evidence.rows.labels)
        result[f"{prefix}_unreadable"] = unreadable
        role = "target" if prefix == "target" else "validation"
        for name, scores in by_domain.items():
            result["domains"][name] = {"role": role, **scores}
        self._note(inspection.unknown_class_findings(role, result[f"{prefix}_unknown_classes"]))

    def _draw(self, step: int) -> None:
        examples = self.trainer.validation
        domains = [np.flatnonzero(examples.index.domains == name) for name in examples.index.domain_names]
        random = np.random.default_rng(0)
        rows = np.array([random.choice(domains[number % len(domains)]) for number in range(_PICTURED)])
        pictures = self.trainer.method.illustrate(tf.cast(examples.images.read(rows), tf.float32))
        for name, captioned in pictures.items():
            sheet = contact_sheet(captioned)
            with files.atomic(self.run.path / f"{name}.png") as partial:
                sheet.save(partial)
            with self.tensorboard.as_default(step=step):
                tf.summary.image(name, np.asarray(sheet)[None])


def _save(model: keras.Model, path: Path) -> None:
    with files.atomic(path) as partial:
        model.save(partial)
