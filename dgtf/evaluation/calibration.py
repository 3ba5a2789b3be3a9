"""Fits a classifier's temperature, and its reference of what is familiar, on images that it did not train on."""

from collections.abc import Mapping, Sequence

import numpy as np

from dgtf.data.batches import Examples
from dgtf.data.index import Index
from dgtf.data.places import evenly_spaced
from dgtf.data.protocol import label_numbers
from dgtf.errors import InputError
from dgtf.evaluation.evidence import Evidence, RunEvidence
from dgtf.evaluation.outputs import Observer, Outputs
from dgtf.evaluation.reference import Familiar, Reference
from dgtf.evaluation.scores import fit_temperature
from dgtf.evaluation.shift import FEWEST_IMAGES
from dgtf.evaluation.sources import Sources
from dgtf.networks.classifier import Classifier, is_transformer

_FITTED_IMAGES = 3000


def calibrate(classifier: Classifier, validation: Examples, outputs: Outputs, sources: Sources) -> RunEvidence:
    """Sets the classifier's temperature, and fits its reference. `outputs` are its own, for `validation`."""
    classifier.temperature = fit_temperature(validation.labels, outputs.logits)
    return fit_reference(classifier, validation.index, outputs, sources.stand_ins(validation.index), trained=sources)


def evidence_from(classifier: Classifier, observe: Observer, rows: Index) -> RunEvidence:
    """For a classifier that has no run, from images of its sources that it did not train on."""
    examples = Examples.for_classifier(rows[fitted_rows(rows)], classifier)
    if len(examples) < FEWEST_IMAGES:
        raise InputError(f"{rows.root} has only {len(examples)} readable images. Give about 200 of each source.")
    return fit_reference(classifier, examples.index, observe(examples), ())


def fit_reference(
    classifier: Classifier,
    validation: Index,
    outputs: Outputs,
    also: Sequence[Familiar],
    sizes: Mapping[str, np.ndarray] | None = None,
    trained: Sources | None = None,
) -> RunEvidence:
    """`also` are more images to count as familiar, such as a site's. `sizes` are as for `Reference.fit`."""
    chosen = fitted_rows(validation)
    rows = validation[chosen]
    own = Familiar(outputs[chosen], rows.domains, label_numbers(rows.labels, classifier.class_names), rows.files)
    # A small validation set's means are too noisy to notice a mild shift by. Only a transformer's training images
    # can join it: a convolutional network learns its own by heart, and new images would then look shifted.
    more = [trained.of_domains(rows)] if trained and is_transformer(classifier) else []
    reference, held_out = Reference.fit(Familiar.joined([own, *also]), sizes or {}, more)
    familiarity = reference.familiarity(outputs)
    familiarity[chosen] = held_out[: len(chosen)]
    evidence = Evidence.of(validation, classifier.class_names, outputs, classifier.temperature, familiarity)
    return RunEvidence(classifier.class_names, reference, evidence, evidence[np.arange(0)])


def fitted_rows(rows: Index) -> np.ndarray:
    """The places of equally many rows from all through each domain, as far as they go, in order."""
    most = max(_FITTED_IMAGES // len(rows.domain_names), 20)
    members = (np.flatnonzero(rows.domains == name) for name in rows.domain_names)
    return np.sort(np.concatenate([own[evenly_spaced(len(own), most)] for own in members]))
