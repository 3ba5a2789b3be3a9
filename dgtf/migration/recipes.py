"""Recipes of format 1, whose VDN and AugLearn had several designs. They run with today's one."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dgtf.errors import InputError

log = logging.getLogger(__name__)

Table = dict[str, Any]
LAST_RELEASE = "dgtf 0.2.0"

_PARTS = {f"parts/vdn_{name}": "parts/vdn" for name in ("light", "compact", "guided", "paper")} | {
    f"parts/auglearn_{name}": "parts/auglearn" for name in ("cpu", "paper", "photos")
}
_GONE = {
    *("preset", "prior", "gan_loss", "restyle_weight", "r1_weight", "real_weight", "swap_ramp", "swap_share"),
    *("task_trains_generator", "content", "critic_every", "style_size", "style_width"),
    *("whiten", "keep_raw", "hold_out", "residual", "restrained", "recolour"),
}
# What each design gave the keys that remain. Any other value was the user's own choice, and stays.
_COMPACT = {"regularizer": "none", "reg_weight": 0.1, "swap_weight": 0.5, "warmup_steps": 0, "generator_width": 32}
_DESIGNS: dict[str, Table] = {
    "light": {"swap_weight": 0.5},
    "compact": _COMPACT | {"networks": "compact", "gan_weight": 0.3},
    "guided": _COMPACT | {"networks": "guided", "gan_weight": 0.1},
}


def upgraded_name(name: str) -> str:
    """Of what a recipe extends."""
    if name in _PARTS:
        log.warning("%s is a design that %s was the last to have. Extend %s instead.", name, LAST_RELEASE, _PARTS[name])
    return _PARTS.get(name, name)


def upgraded(table: Table, source: Path, inherited_method: object = None) -> Table:
    """One recipe file's values, as today's format has them."""
    is_old, method = table.get("format") == 1, table.get("method")
    new = {key: value for key, value in table.items() if not (key == "format" and is_old)}
    if isinstance(method, dict):
        new["method"] = _upgraded_method(method, inherited_method, is_old=is_old)
    if new.get("method") != method or has_retired_design(table):
        log.warning(
            f"{source} was written for a design of VDN or AugLearn that {LAST_RELEASE} was the last to have. It is "
            "read with today's design, whose results differ. `dgtf recipes FILE` shows the values."
        )
    return new


def _upgraded_method(method: Table, inherited: Any, *, is_old: bool) -> Table:
    inherited = inherited if isinstance(inherited, dict) else {}
    if method.get("name", inherited.get("name")) not in ("vdn", "auglearn"):
        return method
    new, design = dict(method), _DESIGNS.get(str(method.get("networks", "light")), {})
    # Files that people wrote have no format number.
    if is_old or not _GONE.isdisjoint(method) or "networks" in design or method.get("reconstruction") == "rms":
        stale = {"augmented_share": 0.5, "reconstruction": "rms", **design}
        new = {key: value for key, value in method.items() if key not in _GONE and value != stale.get(key, ...)}
        if new.get("generator_width") == 0:  # It stood for the width of the paper's Table 11.
            new["generator_width"] = 256
    if isinstance(base := new.get("base"), dict):
        new["base"] = _upgraded_method(base, inherited.get("base", inherited), is_old=is_old)
    return new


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
