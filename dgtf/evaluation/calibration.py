"""Fits a classifier's temperature, and its reference of what is familiar, on images that it did not train on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dgtf.data.batches import Examples
from dgtf.data.index import Index
from dgtf.data.places import evenly_spaced
from dgtf.data.protocol import label_numbers
from dgtf.errors import InputError
from dgtf.evaluation.evidence import Evidence, RunEvidence
from dgtf.evaluation.outputs import Observer, Outputs
from dgtf.evaluation.reference import Cells, Familiar, Reference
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
    if trained and is_transformer(classifier):
        # A small validation set's means are too noisy to notice a mild shift by. Only a transformer's training images
        # can join it: a convolutional network learns its own by heart, and new images would then look shifted.
        more = np.isin(trained.domains, rows.domains)  # The other sources' are among `also`.
        embedding = np.r_[images.outputs.embedding, trained.outputs.embedding[more]]
        domains = np.unique(np.r_[images.domains.astype(str), trained.domains[more]], return_inverse=True)[1]
        guessed = np.where(images.labels < 0, images.outputs.logits.argmax(axis=1), images.labels)
        reference = replace(reference, embeddings=Cells.fit(embedding, domains, np.r_[guessed, trained.labels[more]]))
    familiarity = reference.familiarity(outputs)
    familiarity[chosen] = held_out[: len(chosen)]
    evidence = Evidence.of(validation, classifier.class_names, outputs, classifier.temperature, familiarity)
    return RunEvidence(classifier.class_names, reference, evidence, evidence[np.arange(0)])


def fitted_rows(rows: Index) -> np.ndarray:
    """The places of equally many rows from all through each domain, as far as they go, in order."""
    most = max(_FITTED_IMAGES // len(rows.domain_names), 20)
    members = (np.flatnonzero(rows.domains == name) for name in rows.domain_names)
    return np.sort(np.concatenate([own[evenly_spaced(len(own), most)] for own in members]))
