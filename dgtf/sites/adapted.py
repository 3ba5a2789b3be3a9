"""An adapted run's folder: its model, what is known of that, and its export."""

import shutil
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from dgtf import __version__, files
from dgtf.data.batches import Examples
from dgtf.deploy.exporting import Publisher
from dgtf.evaluation.abstention import USUAL_AIM, Thresholds, assurance
from dgtf.evaluation.archives import write_arrays
from dgtf.evaluation.calibration import fit_reference
from dgtf.evaluation.evidence import RunEvidence
from dgtf.evaluation.outputs import Outputs
from dgtf.evaluation.reference import Familiar
from dgtf.evaluation.scores import MEASURES, fit_temperature, score, score_by_domain
from dgtf.evaluation.stored import save_evidence
from dgtf.findings import ADAPTED, TARGET_AT_CHANCE, Finding, findings_in, learning_findings, warn_of
from dgtf.networks.classifier import Classifier
from dgtf.runs import FORMAT, Run
from dgtf.sites.account import Account
from dgtf.sites.labelled import Estimate
from dgtf.sites.unlabelled import Change, Origin

_NO_TARGET: dict[str, Any] = {
    "target": None,
    "targets": [],
    "target_seen_in_tuning": False,
    "target_overlap": 0,
    "target_unknown_classes": {},
    "target_unreadable": {},
    **{f"target_{name}": None for name in MEASURES},
}


@dataclass(frozen=True)
class Adapted:
    """`known` is the `trained` run's evidence, and `before` has its outputs for the site's images."""

    trained: Run
    known: RunEvidence
    origin: Origin
    restyled: Classifier  # With its old last layer.
    classes: list[str]
    site: Examples
    before: Outputs
    change: Change
    estimate: Estimate | None

    @cached_property
    def classifier(self) -> Classifier:
        if not self.change.correction:
            return self.restyled
        classifier = self.change.correction.applied_to(self.restyled, self.classes)
        if self.estimate:
            classifier.temperature = fit_temperature(self.estimate.labels, self.estimate.logits)
        return classifier

    @cached_property
    def evidence(self) -> RunEvidence:
        """The network runs over the sources again only if more than its last layer has changed."""
        known, change = self.known, self.change
        if change.refusal:
            return replace(known, target=known.target[np.arange(0)])
        rows, outputs = known.validation.rows, known.validation.outputs
        also = [] if change.is_restyled else self.origin.sources.stand_ins(rows)
        if change.is_restyled:
            validation = Examples.for_classifier(rows, self.restyled)
            rows, outputs = validation.index, self.origin.observe(validation, "Validating")
        if change.correction:
            outputs = change.correction(outputs)
            also = [replace(each, outputs=change.correction(each.outputs)) for each in also]
        names = np.full(len(self.site), f"{self.site.index.domains[0]} (adapted)", object)
        also.append(Familiar(change.outputs, names, self.site.labels, self.site.index.files))
        sizes = dict(zip(known.reference.domains, known.reference.sizes, strict=True))
        return fit_reference(self.classifier, rows, outputs, also, sizes, self.origin.sources)

    @property
    def is_at_chance(self) -> bool:
        return bool(learning_findings(self._result))

    def write(self, run: Run, request: dict[str, Any], findings: list[Finding]) -> None:
        """`request` is what was asked for, and `findings` are those of the site's images."""
        trained, thresholds = self.trained, self._thresholds()
        point = thresholds.at(USUAL_AIM)
        validation = self.known.validation, self.evidence.validation
        account = Account(trained.result, self.classes, self.site, self.change, self.estimate, *validation, point)
        learned = self._learning_findings()
        warn_of(learned)
        outdated = {TARGET_AT_CHANCE, "overlap", *(each.kind for each in learned)}
        inherited = [each for each in findings_in(trained.result) if each.kind not in outdated]
        findings = [each for each in findings if each.kind != "overlap"]  # Such images are in none of its scores.
        every = Finding(ADAPTED, account.headline), *learned, *findings, *inherited
        result = {**self._result, "findings": list(map(asdict, every)), "adaptation": request | account.record()}

        for record in (trained.recipe_file, trained.history_file):  # They tell how the model was first trained.
            shutil.copyfile(record, run.path / record.name)
        # Unlabelled images that only gave the labels their weights have taught it nothing.
        taught = (self.site.labels >= 0) | self.change.is_restyled | (self.estimate is None)
        seen = [] if self.change.refusal else self.site[taught].recorded()
        split = {**trained.split, "root": str(validation[0].rows.root), "target": [], "overlap": [], "site": seen}
        files.write_json(run.split_file, split, indent=None)
        self.classifier.save(run.classifier_file)
        save_evidence(self.evidence, run)
        write_arrays(run.thresholds_file, thresholds)
        publisher = Publisher(self.classifier, result, trained.recipe, self.site.index, point)
        publisher.savedmodel(
            run.path / "savedmodel", self.evidence.reference, self._probabilities(self.change.outputs.logits)
        )
        files.write_json(run.result_file, result)

    @cached_property
    def _result(self) -> dict[str, Any]:
        """The trained run's, with validation scored again, and nothing of its target."""
        held_out, classes = self.evidence.validation, self.classifier.class_names
        overall = score(held_out.labels, held_out.probabilities, classes)
        by_domain = score_by_domain(held_out.labels, held_out.probabilities, held_out.rows.domains, classes)
        return {
            **self.trained.result,
            **_NO_TARGET,
            **{f"val_{name}": overall[name] for name in MEASURES},
            "format": FORMAT,
            "dgtf": __version__,
            "classes": classes,
            "temperature": self.classifier.temperature,
            "domains": {name: {"role": "validation", **scores} for name, scores in by_domain.items()},
        }

    def _learning_findings(self) -> list[Finding]:
        """As training's, with the site's cross-validated answers for a target."""
        if not self.estimate or self.change.refusal:
            return learning_findings(self._result)
        estimate = self.estimate
        site = score(estimate.labels, self._probabilities(estimate.logits), self.classes, estimate.weights)
        domains = {**self._result["domains"], "": {"role": "target", **site}}
        return learning_findings(
            {**self._result, "domains": domains, "target_balanced_accuracy": site["balanced_accuracy"]}
        )

    def _thresholds(self) -> Thresholds:
        earlier, estimate = self.known.validation.thresholds(), self.estimate
        if self.change.refusal:
            return earlier
        if estimate:
            confidence = self._probabilities(estimate.logits).max(axis=1)
            return Thresholds.fit(
                confidence, estimate.logits.argmax(axis=1) == estimate.labels, "site", estimate.weights
            )
        before, after = (
            assurance(self._probabilities(outputs.logits), evidence.reference.familiarity(outputs))
            for outputs, evidence in ((self.before, self.known), (self.change.outputs, self.evidence))
        )
        return earlier.no_readier(before, after)

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits / self.classifier.temperature, axis=1)
