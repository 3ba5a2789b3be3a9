"""What labelling and adapting both start from: a run that was trained, and the pictures that are new to it."""

import logging
from pathlib import Path

import numpy as np

from dgtf.data.batches import Examples
from dgtf.data.checks import inspection
from dgtf.data.index import Index
from dgtf.data.pixels.scaling import misfit_findings
from dgtf.errors import InputError
from dgtf.evaluation.audit import seen_as
from dgtf.findings import Finding, warn_of
from dgtf.networks.classifier import Classifier
from dgtf.runs import Run

log = logging.getLogger(__name__)


def trained_run(path: str | Path) -> Run:
    run = Run.finished(Path(path).expanduser())
    if earlier := run.result.get("adaptation"):
        raise InputError(f"{run.path} is adapted already. Give the run that it came from: {earlier['run']}.")
    run.warn_if_untrained()
    return run


def load_site(
    run: Run, rows: Index, classifier: Classifier, root: Path | None = None
) -> tuple[Examples, list[Finding]]:
    """One of each picture that the run has not seen, with a label if any of its copies has one.

    A copy in another fold, or among the run's own images, would flatter a score.
    """
    site = Examples.for_classifier(rows, classifier)
    site = site[np.argsort(site.index.labels == "", kind="stable")]
    distinct = site[np.unique(site.copies())]
    if len(distinct) < len(site):
        log.info("%d images are copies of others, and are left out.", len(site) - len(distinct))
    twins = seen_as(run, distinct.index.files, root)
    found = [
        *inspection.passed_over_findings(rows.passed_over),
        *inspection.unreadable_findings("site", site.unreadable),
        *misfit_findings(site.index.files, classifier.scale),
        *inspection.overlap_findings(distinct.index, twins, "They are left out."),
    ]
    warn_of(found)
    return distinct[np.array([twin is None for twin in twins], bool)], found
