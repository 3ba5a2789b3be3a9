"""A plan's source images, decoded, with no picture on both sides of the split."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgtf.data.batches import Examples
from dgtf.data.index import Index, joined
from dgtf.data.pixels.scaling import find_scale
from dgtf.data.protocol import draw_sides, in_groups_of, test_rows, with_copies_grouped
from dgtf.settings.scale import Scale
from dgtf.training.planning.plan import Plan

ROLES = ("train", "validation", "validation_overlap")


@dataclass(frozen=True)
class SourceImages:
    """`validation_overlap` are the validation images that are not used, since their picture or their group trains."""

    scale: Scale
    train: Examples
    validation: Examples
    validation_overlap: Examples
    first_copies: np.ndarray  # Over the three in turn, as `find_copies` gives it.
    unreadable: dict[str, str]

    def recorded(self) -> dict[str, list[list]]:
        """As `split.json` has them."""
        return {role: getattr(self, role).recorded() for role in ROLES}


def load_sources(plan: Plan) -> SourceImages:
    """A run that has begun keeps its split and its scale."""
    data, sources, record = plan.recipe.data, plan.sources, plan.record
    rows = joined(sources.train, sources.validation)
    scale = Scale.stored(record.get("scale")) if record else find_scale(rows[np.isin(rows.domains, sources.domains)])
    # Decoded as one, so that the pass that finds the copies is the one that training needs anyway.
    everything = Examples.load(rows, sources.classes, data.size_before_crop, data.resize, scale)
    first = everything.copies()
    everything = replace(everything, index=with_copies_grouped(everything.index, first))
    roles = np.where(np.isin(everything.index.paths.astype(str), sources.train.paths.astype(str)), 0, 1)
    if record:
        stored = {row[0]: number for number, role in enumerate(ROLES) for row in record.get(role, [])}
        roles = np.array([stored.get(*each) for each in zip(everything.index.paths, roles, strict=True)], int)
    else:
        roles = _parted(plan, everything.index, roles, first)
    train, *held_out = (everything[roles == number] for number in range(len(ROLES)))
    if data.image_size != data.size_before_crop:
        held_out = [
            Examples.load(each.index, sources.classes, data.image_size, data.resize, scale) for each in held_out
        ]
    would_validate = set(map(str, sources.validation.files)) if everything.unreadable else set()
    lost = {path: why for path, why in everything.unreadable.items() if path in would_validate}
    order = np.argsort(roles, kind="stable")
    _, firsts, picture = np.unique(first[order], return_index=True, return_inverse=True)
    return SourceImages(
        scale, train, replace(held_out[0], unreadable=lost), held_out[1], firsts[picture], everything.unreadable
    )


def load_target(plan: Plan, index: Index, scale: Scale) -> Examples:
    data = plan.recipe.data
    return Examples.load(test_rows(index, *plan.targets), plan.sources.classes, data.image_size, data.resize, scale)


def recorded_now(plan: Plan, index: Index) -> dict[str, Any]:
    """What `split.json` would hold of the images as they are now."""
    images = load_sources(plan)
    return {**images.recorded(), "target": load_target(plan, index, images.scale).recorded()}


def _parted(plan: Plan, rows: Index, roles: np.ndarray, first: np.ndarray) -> np.ndarray:
    """dgtf's own split is drawn again by picture. From any other, validation loses what training has."""
    is_drawn = np.isin(rows.paths.astype(str), plan.sources.drawn.astype(str))
    roles = roles.copy()
    roles[is_drawn] = draw_sides(rows[is_drawn], plan.recipe.data.validation_share) == "val"
    is_published = rows.is_benchmark & ~is_drawn
    is_seen = np.isin(first, first[roles == 0])
    is_seen[roles == 1] |= in_groups_of(rows[roles == 1], rows[roles == 0])
    roles[(roles == 1) & is_seen & ~is_published] = 2
    return roles
