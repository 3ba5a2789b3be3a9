"""What a reader must know before trusting a score. Every command that checks anything reports in this one form."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dgtf.text import percent

log = logging.getLogger(__name__)

# The kinds after which a model is not recommended. With the first two, it is no use on any domain.
UNTRAINED = ("diverged", "chance")
TARGET_AT_CHANCE = "target_chance"
ADAPTED = "adapted"


@dataclass(frozen=True)
class Finding:
    """`kind` is for programs. `summary` stands alone and names no file, since model cards carry it."""

    kind: str
    summary: str
    details: list[str] = field(default_factory=list)
    stops_training: bool = False


def warn_of(findings: Iterable[Finding]) -> None:
    for finding in findings:
        log.warning("%s", "\n  ".join([finding.summary, *finding.details[:3]]))


def findings_in(result: Mapping[str, Any], *kinds: str) -> list[Finding]:
    """Those of a run's result, of any kind or only of `kinds`. A result that lists none is judged by its scores."""
    if "findings" in result:
        found = [Finding(each["kind"], each["summary"], each["details"]) for each in result["findings"]]
    else:
        found = learning_findings(result) if "domains" in result else []
    return [finding for finding in found if not kinds or finding.kind in kinds]


def learning_findings(result: Mapping[str, Any], history: Sequence[Mapping[str, float]] = ()) -> list[Finding]:
    """Whether the model that a run ends with has learned anything, and kept it."""
    key = f"val_{result['metric']}"
    final, (chance, noise) = result[key], _chance(result, "validation")
    peak = max((record[key] for record in history if key in record), default=final)
    if peak - final > max(0.1, (peak - chance) / 2, 1.5 * noise):
        summary = (
            f"Training diverged: validation fell from {percent(peak)} to {percent(final)}. Do not use this model. "
            "Lower train.optimizer.learning_rate, or set train.select=best."
        )
        return [Finding("diverged", summary)]
    if _is_at_chance(result["val_balanced_accuracy"], chance, noise):
        summary = (
            f"Validation is at chance: balanced accuracy is {percent(result['val_balanced_accuracy'])}, and guessing "
            f"gives {percent(chance)}. Do not use this model. Train longer, or check the labels and the learning rate."
        )
        return [Finding("chance", summary)]
    has_learned = result["val_balanced_accuracy"] - chance > (1 - chance) / 3
    (chance, noise), tested = _chance(result, "target"), result["target_balanced_accuracy"]
    if tested is not None and _is_at_chance(tested, chance, noise):
        remedy = (
            "What the model learned does not carry over. Check the target's labels, or add sources that are like it."
            if has_learned
            else "The model is poor on its own sources too: train longer."
        )
        summary = (
            f"The target is at chance: balanced accuracy is {percent(tested)}, and guessing gives {percent(chance)}. "
            + remedy
        )
        return [Finding(TARGET_AT_CHANCE, summary)]
    return []


def _chance(result: Mapping[str, Any], role: str) -> tuple[float, float]:
    """The balanced accuracy of guessing among the classes that were scored, and twice its standard error."""
    domains = [scores for scores in result["domains"].values() if scores["role"] == role]
    present = len({name for scores in domains for name in scores["recall"]})
    chance = 1 / (present if present > 1 else len(result["classes"]))
    return chance, 2 * math.sqrt(chance * (1 - chance) / max(1, sum(scores["images"] for scores in domains)))


def _is_at_chance(score: float, chance: float, noise: float) -> bool:
    # With a handful of images nothing is significant, so half way to perfect always passes.
    return score < chance + min(max(0.03, chance / 10, noise), (1 - chance) / 2)
