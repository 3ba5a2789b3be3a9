"""From a finished run and a site's images to another run folder."""

import difflib
import hashlib
import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dgtf import destinations, files
from dgtf.data.batches import Examples
from dgtf.data.index import Index, commonest, fold, joined, renamed
from dgtf.data.opening import open_data
from dgtf.data.protocol import label_numbers
from dgtf.data.readers.memory import Data, address_of
from dgtf.errors import InputError, abridge
from dgtf.evaluation.evidence import RunEvidence
from dgtf.evaluation.intervals import units_of
from dgtf.evaluation.moments import style_norms
from dgtf.evaluation.outputs import Observer
from dgtf.evaluation.sources import run_sources
from dgtf.evaluation.stored import run_validation
from dgtf.networks.classifier import Classifier, is_transformer
from dgtf.recipe.loading import locate
from dgtf.runs import Run
from dgtf.sites.adapted import Adapted
from dgtf.sites.batch_norm import Statistics
from dgtf.sites.images import (
    UNLABELLED_SAMPLE,
    SiteRows,
    absolute,
    for_model,
    is_sheet,
    read_labels,
    sample,
    unlabelled_rows,
)
from dgtf.sites.labelled import FEWEST_UNITS, with_labels
from dgtf.sites.last_layer import last_layer
from dgtf.sites.opening import load_site, trained_run
from dgtf.sites.unlabelled import FEWEST_IMAGES, Origin, undone, without_labels

log = logging.getLogger(__name__)

_NO_TYPO = 3  # With so many labels, a name that is much like a known class's is a class of its own.


def adapt(
    run: str | Path,
    data: Data,
    *,
    out: str | Path,
    labelled: bool = False,
    sources: str | Path | None = None,
    image_folder: str | Path | None = None,
) -> dict[str, Any]:
    """Adapts a finished run's classifier to one site, as `dgtf adapt` does, and writes the run folder `out`.

    Without `labelled`, `data` and `image_folder` are as for `predict`. With it, `data` is as for `evaluate`, such as
    the sheet from `label`. `sources` is where the run's own images are, if they are needed and have moved.

    It returns the new `result.json`. Its `adaptation` has a `summary` in words, and whether the change was `applied`:
    if it looked unsafe, `out` holds the model as it was. With labels, `before` and `after` are the site's scores.

    Example:
        result = dgtf.adapt("runs/pacs", "batch/labels.csv", labelled=True, out="runs/site")
        print(result["adaptation"]["summary"])
    """
    data = address_of(data)
    trained = trained_run(run)
    rows = _labelled_rows(trained, data, image_folder) if labelled else _unlabelled_rows(data, image_folder)
    classes = trained.result["classes"] + _new_classes(rows.labelled, trained.result["classes"])
    request = {"run": str(trained.path.resolve()), "data": data, "labelled": labelled}
    request["inputs"] = _stamp(trained, rows)
    if (earlier := Run(Path(out).expanduser())).is_finished and request.items() <= earlier.result.get(
        "adaptation", {}
    ).items():
        return earlier.result
    out = destinations.check_folder(out, [run, data, sources])

    root, classifier = None if sources is None else open_data(locate(sources)).root, trained.load_classifier()
    known = run_validation(trained, root)
    origin = origin_of(trained, classifier, known, root, labelled=labelled)
    site, findings = load_site(
        trained, joined(rows.labelled, sample(rows.unlabelled, UNLABELLED_SAMPLE)), classifier, root
    )
    site = replace(site, labels=label_numbers(site.index.labels, classes))
    _check_enough(site, labelled=labelled)
    log.info("Adapting to %d images, of which %d have a label.", len(site), (site.labels >= 0).sum())
    before = origin.observe(site, "Looking")
    if labelled:
        counts = {"blank_rows": len(rows.unlabelled), "classes": len(classes)}
        change, estimate = with_labels(origin, site, before, metric=trained.result["metric"], **counts)
    else:
        change, estimate = without_labels(origin, site, before), None

    made = Adapted(trained, known, origin, classifier, classes, site, before, change, estimate)
    if not (labelled or change.refusal) and made.is_at_chance:
        made = replace(made, change=undone(origin, before, "it would be at chance on its sources"))
    log.info("Writing the run and its SavedModel.")
    with files.filling(out, last="result.json") as staged:
        made.write(Run(staged), request, findings)
    return Run(out).result


def _unlabelled_rows(data: str | Path, image_folder: str | Path | None) -> SiteRows:
    rows = unlabelled_rows(data, image_folder)
    if is_sheet(data) and (count := len(read_labels(data, image_folder).labelled)):
        log.warning("%s has %d labels, which are used only with --labelled.", data, count)
    return SiteRows(rows[:0], rows)


def _labelled_rows(run: Run, data: str | Path, image_folder: str | Path | None) -> SiteRows:
    rows = for_model(read_labels(data, image_folder), data, run.result["classes"], run.result.get("class_mapping"))
    if len(names := joined(*rows).domain_names) > 1:
        raise InputError(f"{data} has the domains {abridge(names)}. Give --data the images of one site.")
    labelled = replace(rows.labelled, labels=renamed(rows.labelled.labels, commonest(rows.labelled.labels)))
    is_known = label_numbers(rows.labelled.labels, run.result["classes"]) >= 0  # `A` and `a` may be two of its own.
    labelled = replace(labelled, labels=np.where(is_known, rows.labelled.labels, labelled.labels))
    return SiteRows(absolute(labelled), absolute(rows.unlabelled))


def _new_classes(rows: Index, classes: list[str]) -> list[str]:
    counts = Counter(rows.labels[label_numbers(rows.labels, classes) < 0])
    if counts and counts.total() == len(rows):
        raise InputError(
            f"None of the labels ({abridge(sorted(counts))}) is one of the model's classes: {abridge(classes, 20)}. "
            "Use its names, or rename them in a description file (see docs/data.md)."
        )
    for name, count in counts.items():
        others = {fold(other): other for other in (*counts, *classes) if other in classes or counts[other] > count}
        if count < _NO_TYPO and (like := difflib.get_close_matches(fold(name), others, 1, 0.75)):
            raise InputError(
                f"The label '{name}' is no class of the model. Did you mean '{others[like[0]]}'? "
                f"If it is a new class, give it {_NO_TYPO} images or more."
            )
    return sorted(counts)


def _stamp(run: Run, rows: SiteRows) -> str:
    """Tells that the same command is given again, with nothing changed."""
    every = joined(*rows)
    stamps = [files.stamp(path.resolve()) for path in (run.classifier_file, *every.files)]
    return hashlib.sha256(repr((stamps, list(every.labels), list(every.groups))).encode()).hexdigest()[:16]


def origin_of(run: Run, classifier: Classifier, known: RunEvidence, root: Path | None, *, labelled: bool) -> Origin:
    if labelled or is_transformer(classifier):
        last_layer(classifier)
    observe, statistics, validation = Observer(classifier), None, known.validation.rows
    sources = run_sources(run, classifier, observe, root)
    if style_norms(classifier):
        # New statistics change every answer, so only the images themselves can tell what the sources then score.
        gone = f"Its validation images are no longer in {validation.root}: say where they are with --sources PATH."
        if np.mean([path.exists() for path in sample(validation, 100).files]) > 0.5:
            statistics = Statistics(classifier, sources.moments)
        elif labelled:
            log.warning("The model keeps its batch-norm statistics, and so may gain less. %s", gone)
        else:
            raise InputError(f"New batch-norm statistics must be checked on the run's own images. {gone}")
    return Origin(sources, known.reference, classifier.temperature, is_transformer(classifier), statistics, observe)


def _check_enough(site: Examples, *, labelled: bool) -> None:
    if not labelled and len(site) < FEWEST_IMAGES:
        raise InputError(
            f"Adapting without labels needs {FEWEST_IMAGES} different readable images that the run has not seen, "
            f"and is best with 128 or more, but there are {len(site)}. Add some, or label a few with `dgtf label`."
        )
    if labelled and (count := len(set(units_of(site.index.groups[site.labels >= 0])))) < FEWEST_UNITS:
        raise InputError(
            f"Cross-validation needs {FEWEST_UNITS} different labelled images or groups that the run has not seen, "
            f"but there are {count}. Add some."
        )
