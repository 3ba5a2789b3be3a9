"""A KerasTuner search over a recipe's keys. The target is excluded from the data of every trial."""

import logging
import math
import os
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner.src import config

from dgtf import destinations, files
from dgtf.data.opening import open_data
from dgtf.data.protocol import find_targets, possible_targets
from dgtf.errors import InputError, RunError
from dgtf.experiments.launching import BAD_INPUT, check_images_unchanged, launch, pin_recipe
from dgtf.findings import UNTRAINED, Finding, findings_in
from dgtf.recipe.loading import load_recipe
from dgtf.recipe.schema import NO_TARGET, Range, Recipe
from dgtf.runs import Run
from dgtf.settings.base import MethodSettings
from dgtf.training.planning.plan import make_plan
from dgtf.training.planning.provenance import data_stamp

log = logging.getLogger(__name__)

_FULL_LENGTH, _FACTOR = 9, 3  # Hyperband's "epochs": a trial trains for a ninth, a third or all of the recipe's steps.
_RECIPE = destinations.Kind.starting("a recipe", r"(#.*\n)*format = ")
_NOTHING_LEARNED = (
    "Every trial diverged or stayed at chance, so best.toml is not recommended. Search with more --steps."
)


def search_space(recipe: Recipe) -> dict[str, Range]:
    """The recipe's own, or else the learning rate around its value and the method's main settings."""

    def of_method(settings: MethodSettings, prefix: str) -> dict[str, Range]:
        own = {f"{prefix}.{key}": Range.parse(values) for key, values in settings.search_space.items()}
        base = getattr(settings, "base", None)
        return {**own, **(of_method(base, f"{prefix}.base") if base else {})}

    rate = recipe.train.optimizer.learning_rate
    around = {"train.optimizer.learning_rate": Range(min=rate / 5, max=rate * 5, log=True)}
    if recipe.train.select == "diwa":
        around |= {"train.average_from": Range(min=0.0, max=0.8), "train.branches": Range(min=2, max=8)}
    return recipe.tune.space or {**around, **of_method(recipe.method, "method")}


def search(recipe: Recipe, out: Path, trials: int, imports: Sequence[str] = ()) -> dict[str, Any] | None:
    """Runs or resumes the search and writes `out/best.toml`. A worker of a distributed search gives None."""
    destinations.check_folder(out, own="search.toml")
    for name in ("search.toml", "best.toml"):
        destinations.check_file(out / name, _RECIPE)
    space = search_space(recipe)
    _check_space(recipe, space)
    index = open_data(recipe.data.path, recipe.data.dataset)
    targets = find_targets(index, recipe.data)
    sources = [domain for domain in possible_targets(index, recipe.data) if domain not in targets]
    holds_out = recipe.tune.objective == "held_out" and not recipe.data.validation_domain
    if holds_out and len(sources) <= recipe.method.min_domains:
        raise InputError(
            f"Holding out one of {len(sources)} source domains leaves too few for '{recipe.method.name}'. "
            "Add --set tune.objective=validation."
        )
    recipe.method.check_domains(len(sources))
    sealed = load_recipe(recipe, {"data.target": NO_TARGET, "data.exclude": [*recipe.data.exclude, *targets]})
    folds = sources if holds_out else [NO_TARGET]
    for fold in folds if not any(out.glob("oracle/trial_*")) else ():  # What a trial would refuse is refused now.
        make_plan(sealed.settled(data={"target": fold}), index)
    pin_recipe(out / "search.toml", sealed, has_results=any(out.glob("oracle/trial_*")))
    (out / "oracle").mkdir(exist_ok=True)
    stamp = data_stamp(index)
    for run in {file.parent.name: Run(file.parent) for file in sorted(out.glob("trials/*/*/result.json"))}.values():
        check_images_unchanged(run, recipe.data.path, stamp, imports)

    if "KERASTUNER_ORACLE_PORT" in os.environ:
        os.environ.setdefault("KERASTUNER_ORACLE_IP", "127.0.0.1")  # The chief's port has no authentication.
        if "KERASTUNER_TUNER_ID" not in os.environ:
            raise InputError("Set KERASTUNER_TUNER_ID too: 'chief' in one process, and a name in each worker.")
    oracle = _oracle(recipe, space, trials)
    tuner = _Tuner(oracle, sealed, folds, out, imports)
    try:
        tuner.search(verbose=0)
    except keras_tuner.errors.FatalError as stop:
        raise (stop.__cause__ or stop) from None
    if tuner.oracle is not oracle:
        return None

    completed = (trial for trial in oracle.trials.values() if trial.status == "COMPLETED")
    finished = [tuner.outcome(each.trial_id, each.hyperparameters.values, each.score) for each in completed]
    if not (full := tuner.at_full_length(finished)):
        if not finished:  # Nothing is lost, and the same command can try again, with another space if need be.
            for path in (*out.glob("oracle/*"), out / "trials"):
                files.remove(path)
        raise RunError("Every trial failed, as said above. Mend that, or narrow tune.space, and run this again.")
    best = max(full, key=_Outcome.merit)
    if not best.has_learned:
        log.warning(_NOTHING_LEARNED)
    values = _values(best.drawn, space)
    seen = sorted({*recipe.tune.seen_domains, *sources, *filter(None, [recipe.data.validation_domain])})
    tuned = load_recipe(recipe, {**values, "name": f"{recipe.name}_tuned", "tune.seen_domains": seen})
    files.write_text(out / "best.toml", ("" if best.has_learned else f"# {_NOTHING_LEARNED}\n") + tuned.to_toml())
    return {
        "values": values,
        "score": float(best.score),
        "findings": list(map(asdict, best.findings)),
        "trials": len(finished),
        "recipe": out / "best.toml",
    }


@dataclass(frozen=True)
class _Outcome:
    name: str
    drawn: dict[str, Any]  # As KerasTuner has them.
    score: float
    findings: list[Finding]

    @property
    def length(self) -> int:
        return self.drawn.get("tuner/epochs", _FULL_LENGTH)

    @property
    def has_learned(self) -> bool:
        return not any(each.kind in UNTRAINED for each in self.findings)

    def merit(self) -> tuple[bool, float]:
        return self.has_learned, self.score


class _Tuner(keras_tuner.Tuner):
    def __init__(self, oracle: Any, recipe: Recipe, folds: list[str], out: Path, imports: Sequence[str]) -> None:
        super().__init__(oracle, directory=str(out), project_name="oracle")
        self.recipe, self.folds, self.out, self.imports = recipe, folds, out, imports

    def run_trial(self, trial: Any, **unused: Any) -> float:
        try:
            score = self._score(trial.trial_id, trial.hyperparameters.values)
        except Exception as error:  # KerasTuner would swallow any other kind, such as that of a full disk.
            raise keras_tuner.errors.FatalError from error
        if score is None:
            raise keras_tuner.errors.FailedTrialError
        return score

    def outcome(self, name: str, drawn: dict[str, Any], score: float) -> _Outcome:
        results = (Run(file.parent).result for file in sorted((self.out / "trials" / name).glob("*/result.json")))
        findings = {each.summary: each for result in results for each in findings_in(result)}
        return _Outcome(name, drawn, score, list(findings.values()))

    def at_full_length(self, outcomes: list[_Outcome]) -> list[_Outcome]:
        """If Hyperband ran out of trials before any was that long, its halving is carried through."""
        length = max((each.length for each in outcomes), default=_FULL_LENGTH)
        rung = [each for each in outcomes if each.length == length]
        while length < _FULL_LENGTH:
            length, ranked, rung = length * _FACTOR, sorted(rung, key=_Outcome.merit, reverse=True), []
            for each in ranked:
                name, drawn = f"{each.name}-{length}", {**each.drawn, "tuner/epochs": length}
                if len(rung) < math.ceil(len(ranked) / _FACTOR) and (score := self._score(name, drawn)) is not None:
                    rung.append(self.outcome(name, drawn, score))
        return rung

    def _score(self, name: str, drawn: dict[str, Any]) -> float | None:
        """None if a run of it fails."""
        values = _values(drawn, search_space(self.recipe))
        share = drawn.get("tuner/epochs", _FULL_LENGTH) / _FULL_LENGTH
        log.info("Trial %s: %s", name, ", ".join(f"{key}={value}" for key, value in values.items()))
        try:
            recipe = load_recipe(self.recipe, values)
        except InputError as error:
            raise InputError(f"tune.space allows values that do not go together. {error}") from None
        train = recipe.train
        length = (
            {"train.steps": max(1, round(share * train.steps))}
            if train.steps
            else {"train.epochs": share * train.epochs}
        )
        folder = self.out / "trials" / name
        files.write_text(folder / "recipe.toml", load_recipe(recipe, length).to_toml())
        scores = []
        for number, fold in enumerate(self.folds):
            run = Run(folder / f"fold{number}")
            status = (
                0 if run.is_finished else launch(folder / "recipe.toml", run.path, [f"--target={fold}"], self.imports)
            )
            if status == BAD_INPUT:
                raise InputError(f"Trial {name} could not start, for the reason above.")
            if status:
                log.warning("Trial %s failed with status %d. The search goes on.", name, status)
                return None
            scores.append(run.result[f"{'val' if fold == NO_TARGET else 'target'}_{train.metric}"])
            if scores[-1] is None:
                raise InputError(
                    f"No image of {fold} can be scored, for the reason above. Put that domain in data.exclude."
                )
            for model in (run.classifier_file, run.method_file, run.path / "savedmodel"):
                files.remove(model)  # A search would fill the disk with them.
        log.info("Trial %s scored %.1f%%.", name, 100 * statistics.fmean(scores))
        return statistics.fmean(scores)


def _oracle(recipe: Recipe, space: dict[str, Range], trials: int) -> Any:
    config.DEBUG = False  # Or else it prints a traceback for each failed trial.
    choices = keras_tuner.HyperParameters()
    for key, allowed in space.items():
        sampling = "log" if allowed.log else "linear"
        if allowed.values:  # By position, since KerasTuner's choices cannot be lists or of mixed types.
            choices.Choice(key, list(range(len(allowed.values))), ordered=False)
        elif isinstance(allowed.min, int) and isinstance(allowed.max, int):
            choices.Int(key, allowed.min, allowed.max, sampling=sampling)
        else:
            choices.Float(key, allowed.min, allowed.max, sampling=sampling)
    options = {
        "objective": keras_tuner.Objective("score", "max"),
        "hyperparameters": choices,
        "seed": recipe.train.seed + 1,  # It takes 0 for no seed.
        "max_consecutive_failed_trials": trials + 1,
    }
    if recipe.tune.algorithm == "hyperband":
        oracle = keras_tuner.oracles.HyperbandOracle(max_epochs=_FULL_LENGTH, factor=_FACTOR, **options)
        oracle.max_trials = trials
        return oracle
    if recipe.tune.algorithm == "random":
        return keras_tuner.oracles.RandomSearchOracle(max_trials=trials, **options)
    return keras_tuner.oracles.BayesianOptimizationOracle(
        max_trials=trials, num_initial_points=len(space) + 2, **options
    )


def _values(drawn: dict[str, Any], space: dict[str, Range]) -> dict[str, Any]:
    return {key: allowed.values[drawn[key]] if allowed.values else drawn[key] for key, allowed in space.items()}


def _check_space(recipe: Recipe, space: dict[str, Range]) -> None:
    for key, allowed in space.items():
        if key in ("data.target", "data.exclude", "data.validation_domain", "data.path", "data.dataset"):
            raise InputError(f"tune.space cannot hold {key}: the data and its roles stay fixed in a search.")
        for value in allowed.values or (allowed.min, allowed.max):
            try:
                load_recipe(recipe, {key: value})
            except InputError as error:
                raise InputError(f"In tune.space, {error}") from None
