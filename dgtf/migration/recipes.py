"""Recipes of format 1, whose VDN and AugLearn had several designs. They run with today's one."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dgtf.errors import InputError

log = logging.getLogger(__name__)

Table = dict[str, Any]
LAST_RELEASE = "dgtf 0.2.0"

# What the keys that remain had for defaults.
_PAPER: Table = {"name": "vdn", "networks": "paper", "generator_width": 256, "critic_width": 64}
_PAPER |= {"reconstruction": "pixels", "reg_weight": 0.1, "gan_weight": 1.0, "warmup_steps": 0}
_PARTS: dict[str, str | Table] = {
    **{f"parts/vdn_{name}": "parts/vdn" for name in ("light", "compact", "guided")},
    **{f"parts/auglearn_{name}": "parts/auglearn" for name in ("cpu", "paper", "photos")},
    "parts/vdn_paper": {"method": _PAPER | {"generator_width": 128, "critic_width": 8}},
}
_GONE = {
    *("preset", "prior", "gan_loss", "restyle_weight", "r1_weight", "real_weight", "swap_ramp", "swap_share"),
    *("task_trains_generator", "content", "critic_every", "style_size", "style_width"),
    *("whiten", "keep_raw", "hold_out", "residual", "restrained", "recolour"),
}
# What each design gave the keys that remain. Any other value was the user's own choice, and stays.
_COMPACT = {"regularizer": "none", "reg_weight": 0.1, "swap_weight": 0.5, "warmup_steps": 0, "generator_width": 32}
_DESIGNS: dict[str, Table] = {
    "light": {"swap_weight": 0.5, "reg_weight": 0.25},
    "compact": _COMPACT | {"gan_weight": 0.3},
    "guided": _COMPACT | {"gan_weight": 0.1},
}
_CHEAP_AUGLEARN = {"neumann_terms": 1, "inner_steps": 10}
# For each role, an earlier design's optimizer, and what today's has in its place.
_OPTIMIZERS: dict[str, tuple[Table, Table]] = {
    "generator": ({"name": "adam", "learning_rate": 3e-3, "momentum": 0.5}, {"momentum": 0.8}),
    "critic": (
        {"name": "adam", "learning_rate": 3e-3, "momentum": 0.5},
        {"learning_rate": 1e-3, "schedule": "constant"},
    ),
    "augmenter": (
        {"name": "adamw", "learning_rate": 0.01, "momentum": 0.5, "weight_decay": 1.0},
        {"name": "adam", "learning_rate": 2e-3, "momentum": 0.9, "weight_decay": 0.0},
    ),
}


def upgraded_parent(name: str) -> str | Table:
    """What stands for a built-in recipe that a file extends."""
    if name in _PARTS:
        log.warning("%s is a design that %s was the last to have. It is read as today's.", name, LAST_RELEASE)
    return _PARTS.get(name, name)


def upgraded(table: Table, source: Path, inherited_method: object = None) -> Table:
    """One recipe file's values, as today's format has them. Only files that dgtf wrote have a format number."""
    is_stored, method = table.get("format") == 1, table.get("method")
    new = {key: value for key, value in table.items() if not (key == "format" and is_stored)}
    if isinstance(method, dict):
        new["method"] = _upgraded_method(method, inherited_method, is_stored=is_stored)
    if new.get("method") == method and not has_retired_design(table):
        return new
    log.warning(
        f"{source} was written for a design of VDN or AugLearn that {LAST_RELEASE} was the last to have. It is "
        "read with today's design, whose results differ. `dgtf recipes FILE` shows the values."
    )
    if isinstance(train := new.get("train"), dict) and isinstance(train.get("auxiliary"), dict):
        new["train"] = {**train, "auxiliary": dict(map(_upgraded_optimizer, train["auxiliary"].items()))}
    return new


def _upgraded_method(method: Table, inherited: Any, *, is_stored: bool) -> Table:
    inherited = inherited if isinstance(inherited, dict) else {}
    name, new = method.get("name", inherited.get("name")), {k: v for k, v in method.items() if k not in _GONE}
    if name == "auglearn":
        stale = {"augmented_share": 0.5, "neumann_step": 0.01} if is_stored else {}
        stale |= _CHEAP_AUGLEARN if is_stored and _holds(method, _CHEAP_AUGLEARN) else {}
        if isinstance(base := new.get("base"), dict):
            new["base"] = _upgraded_method(base, inherited.get("base", inherited), is_stored=is_stored)
        return _without(new, stale)
    if name != "vdn":
        return method
    design = str(method.get("networks", method.get("preset", "")))
    new = _without(new, {"generator_width": 0, "reconstruction": "rms"})
    is_retired = is_stored or new != method or design in ("compact", "guided")
    if is_retired and design in _DESIGNS:
        is_ablation = method.get("posterior") is False or method.get("swap_weight") == 0
        stale = {key: value for key, value in _DESIGNS[design].items() if not (is_ablation and key == "regularizer")}
        return _without(new, stale) | {"networks": "light"}
    if is_retired and inherited.get("name") != "vdn":
        new = _PAPER | new
    if method.get("reconstruction") == "rms":
        new["reconstruction"] = "pixels"
    if method.get("generator_width") == 0 and (inherited | new).get("networks") == "paper":  # As in its Table 11.
        new["generator_width"] = _PAPER["generator_width"]
    return new


def _upgraded_optimizer(item: tuple[str, Any]) -> tuple[str, Any]:
    role, settings = item
    earlier, changes = _OPTIMIZERS.get(role, ({}, {}))
    return role, settings | changes if isinstance(settings, dict) and _holds(settings, earlier) else settings


def _holds(table: Table, values: Table) -> bool:
    return all(table.get(key) == value for key, value in values.items())


def _without(table: Table, values: Table) -> Table:
    return {key: value for key, value in table.items() if value != values.get(key, ...)}


def has_retired_design(stored: Mapping[str, Any]) -> bool:
    """For a recipe that dgtf wrote, which has every value."""
    method = stored.get("method")
    return stored.get("format") == 1 and isinstance(method, dict) and method.get("name") in ("vdn", "auglearn")


def refuse_to_go_on(stored: Mapping[str, Any], folder: Path) -> None:
    """Its steps so far, or a study's runs so far, would be mixed with those of another algorithm."""
    if has_retired_design(stored):
        raise InputError(
            f"{folder} began with a design of {stored['method']['name']} that this release does not train. "
            f"Finish it with {LAST_RELEASE}, or start again with another --out."
        )
