"""From a finished run and a site's images to another run folder."""

import logging
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dgtf import __version__, files
from dgtf.data.batches import Examples
from dgtf.data.opening import open_data
from dgtf.deploy.exporting import Publisher
from dgtf.errors import InputError
from dgtf.evaluation.evidence import RunEvidence, calibrate, run_reference, stand_ins, unlabelled
from dgtf.evaluation.outputs import Observer
from dgtf.evaluation.scores import MEASURES, score, score_by_domain
from dgtf.evaluation.shift import find_shift, is_thin
from dgtf.findings import ADAPTED, TARGET_AT_CHANCE, Finding, findings_in
from dgtf.networks.classifier import Classifier
from dgtf.recipe.loading import locate
from dgtf.runs import FORMAT, Run
from dgtf.text import percent
from dgtf.training.adaptation import images, judging
from dgtf.training.adaptation.fitting import Fitter

log = logging.getLogger(__name__)

_SOURCE_IMAGES = 1200
_NO_TARGET: dict[str, Any] = {"target": None, "targets": [], "target_seen_in_tuning": False, "target_overlap": 0}


def adapt(
    run: str | Path,
    data: str | Path,
    *,
    out: str | Path,
    labelled: bool = False,
    sources: str | Path | None = None,
    image_folder: str | Path | None = None,
) -> dict[str, Any]:
    """Adapts a finished run's classifier to one site, as `dgtf adapt` does, and writes the run folder `out`.

    Without `labelled`, `data` and `image_folder` are as for `predict`. With it, `data` is as for `evaluate`.
    The run's own images are needed too: `sources` is where they are, if they have moved.

    It returns the new `result.json`. Its `adaptation` has a `summary` in words, and whether the change was `applied`:
    if it looked unsafe, `out` holds the model as it was. With labels, `before` and `after` are cross-validated scores.

    Example:
        print(dgtf.adapt("runs/pacs", "new_site/", out="runs/adapted")["adaptation"]["summary"])
    """
    origin, out = Run.finished(Path(run).expanduser()), Path(out).expanduser()
    _check(origin, out)
    rows = images.site_rows(origin, data, image_folder, labelled=labelled)
    root, classifier = None if sources is None else open_data(locate(sources)).root, origin.load_classifier()
    site = images.load_site(origin, rows, classifier, labelled=labelled)
    validation = images.load_sources(origin, "validation", root, classifier)
    observe, classes = Observer(classifier), classifier.class_names
    reference = run_reference(origin, root)
    if labelled or is_thin(reference) or find_shift(reference, observe(site), site.index.files, classes).shifted:
        verdict = _fit(origin, root, classifier, site, validation, labelled=labelled)
    else:
        verdict = judging.Verdict("no shift was found between these images and its sources")

    also = stand_ins(classifier, observe, origin.rows("train", root), validation.index)
    if not verdict.refusal:
        also.append(unlabelled(f"{site.index.domains[0]} (adapted)", observe(site), site.index.files))
    evidence = calibrate(classifier, validation, observe(validation, "Validating"), also)
    adaptation = {
        "run": str(origin.path.resolve()),
        "data": locate(data),
        "images": len(site),
        "labelled": labelled,
        "applied": not verdict.refusal,
        "before": verdict.before,
        "after": verdict.after,
        "summary": _summary(origin, site, verdict, labelled=labelled),
    }
    result = _result(origin, evidence, classifier.temperature, adaptation)
    with files.atomic(out) as folder:
        _write(Run(folder), origin, classifier, evidence, result, site, validation)
    return Run(out).result


def _check(origin: Run, out: Path) -> None:
    if earlier := origin.result.get("adaptation"):
        raise InputError(f"{origin.path} is adapted already. Adapt the run that it came from: {earlier['run']}.")
    if out.is_file() or any(out.glob("*")):
        raise InputError(f"{out} is not empty. Give --out a new folder.")
    origin.warn_if_untrained()


def _fit(
    origin: Run, root: Path | None, classifier: Classifier, site: Examples, validation: Examples, *, labelled: bool
) -> judging.Verdict:
    log.info("Adapting to %d %s images.", len(site), "labelled" if labelled else "unlabelled")
    sources = images.load_sources(origin, "train", root, classifier, _SOURCE_IMAGES)
    fitter = Fitter(classifier, sources, origin.recipe, labelled=labelled)
    if labelled:
        verdict = judging.with_labels(fitter, site, origin.result["metric"])
    else:
        verdict = judging.without_labels(fitter, site, validation)
    if verdict.refusal:
        fitter.undo()
    return verdict


def _summary(origin: Run, site: Examples, verdict: judging.Verdict, *, labelled: bool) -> str:
    model, name = f"This is the model of a run of {origin.result['recipe']}", site.index.domains[0]
    what = f"{len(site)} {'labelled' if labelled else 'unlabelled'} images from '{name}'"
    scores = "Without labels, its accuracy there is not known."
    if not verdict.refusal:
        scores += " If a few classes are most of the site's images, it may have fallen: label some, and evaluate both."
    if labelled:
        metric = origin.result["metric"].replace("_", " ")
        scores = f"Cross-validated on them, {metric} goes from {percent(verdict.before)} to {percent(verdict.after)}."
    if verdict.refusal:
        return f"{model}, unchanged. It was not adapted to {what}, since {verdict.refusal}. {scores}"
    return (
        f"{model}, adapted to {what}. {scores} "
        "Use it at that site alone. No score of it is a domain generalization score."
    )


def _result(origin: Run, evidence: RunEvidence, temperature: float, adaptation: dict[str, Any]) -> dict[str, Any]:
    """The origin's, with validation measured again, and nothing of its target."""
    held_out, classes = evidence.validation, evidence.classes
    overall = score(held_out.labels, held_out.probabilities, classes)
    by_domain = score_by_domain(held_out.labels, held_out.probabilities, held_out.rows.domains, classes)
    findings = [each for each in findings_in(origin.result) if each.kind not in (TARGET_AT_CHANCE, "overlap")]
    return {
        **origin.result,
        **_NO_TARGET,
        **{f"target_{name}": None for name in MEASURES},
        **{f"target_{name}": {} for name in ("unknown_classes", "unreadable")},
        **{f"val_{name}": overall[name] for name in MEASURES},
        "format": FORMAT,
        "dgtf": __version__,
        "temperature": temperature,
        "domains": {name: {"role": "validation", **scores} for name, scores in by_domain.items()},
        "findings": list(map(asdict, [Finding(ADAPTED, adaptation["summary"]), *findings])),
        "adaptation": adaptation,
    }


def _write(
    run: Run,
    origin: Run,
    classifier: Classifier,
    evidence: RunEvidence,
    result: dict[str, Any],
    site: Examples,
    validation: Examples,
) -> None:
    run.path.mkdir()
    for record in (origin.recipe_file, origin.history_file):  # They tell how the model was first trained.
        shutil.copyfile(record, run.path / record.name)
    seen = site.recorded() if result["adaptation"]["applied"] else []
    split = {**origin.split, "root": str(validation.index.root), "target": [], "overlap": [], "site": seen}
    files.write_json(run.split_file, split, indent=None)
    classifier.save(run.classifier_file)
    evidence.save(run)
    publisher = Publisher(classifier, result, origin.recipe, validation.index)
    publisher.savedmodel(run.path / "savedmodel", evidence.reference, evidence.validation.probabilities)
    files.write_json(run.result_file, result)
