"""A few steps of a small method on made-up images, so that two ways of taking them can be compared."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from dgtf.errors import RunError
from dgtf.networks.hardware import full_float32
from dgtf.recipe.schema import Recipe
from dgtf.training.building.assembly import assemble

_STEPS, _BATCH, _SIDE, _DOMAINS = 2, 12, 16, 3
# Every network moves within the steps. None has dropout, whose noise differs under XLA.
METHODS: dict[str, dict[str, Any]] = {
    "ERM": {"name": "erm"},
    "VDN": {"name": "vdn", "warmup_steps": 0, "generator_width": 8, "critic_width": 4},
    "AugLearn": {"name": "auglearn", "base": {"name": "erm"}, "inner_steps": _STEPS},
}
_TOLERANCE = 0.1  # Wide enough for half precision. A fault is far wider.


@dataclass(frozen=True)
class Rehearsal:
    losses: np.ndarray
    updates: dict[str, np.ndarray]  # How far each network's weights moved.

    def check_updates(self, expected: "Rehearsal") -> float:
        """The largest relative difference, in the losses or in any network's update."""
        gaps = (_gap(f"{role}'s updates", own, expected.updates[role]) for role, own in self.updates.items())
        return max(self.check_losses(expected), *gaps)

    def check_losses(self, expected: "Rehearsal") -> float:
        return _gap("losses", self.losses, expected.losses)


@full_float32()  # A GPU's usual rounding alone changes so small a network's hypergradient by a tenth.
def rehearse(name: str, *, compiled: bool, precision: str = "float32") -> Rehearsal:
    """Compiled as a run would be: as a graph, and on a GPU by XLA."""
    values = {"data": {"image_size": _SIDE, "flip": True}, "model": {"width": 8}, "method": METHODS[name]}
    # Adam would turn the rounding error of a tiny gradient into a whole step.
    sgd = {"name": "sgd", "learning_rate": 0.05}
    auxiliary = dict.fromkeys(Recipe.parse(values).method.optimizer_roles(), sgd)
    train = {"steps": _STEPS, "precision": precision, "optimizer": sgd, "auxiliary": auxiliary}
    method = assemble(Recipe.parse({**values, "train": train}), list("abc"), _DOMAINS)

    def weights() -> dict[str, np.ndarray]:
        roles = ("classifier", *method.auxiliary_groups())
        return {role: np.concatenate([np.ravel(each.numpy()) for each in method.group(role)[1]]) for role in roles}

    random, before = np.random.default_rng(0), weights()
    inputs = {"images": random.integers(0, 256, (_BATCH, _SIDE, _SIDE, 3), np.uint8), "domains": np.arange(_BATCH) % 3}
    batch = tf.nest.map_structure(tf.constant, (inputs, random.integers(0, 3, _BATCH)))
    step = tf.function(method.train_step, jit_compile=method.jit_compile, autograph=False)
    losses = np.array([(step if compiled else method.train_step)(batch)["loss"] for _ in range(_STEPS)])
    updates = {role: after - before[role] for role, after in weights().items()}
    if not all(np.isfinite(values).all() for values in (losses, *updates.values())):
        raise RunError("the losses or the weights are not finite.")
    return Rehearsal(losses, updates)


def _gap(what: str, found: np.ndarray, expected: np.ndarray) -> float:
    gap = float(np.linalg.norm(found - expected)) / max(float(np.linalg.norm(expected)), 1e-30)
    if gap > _TOLERANCE:
        raise RunError(f"the {what} are {gap:.0%} away from those of uncompiled steps in float32.")
    return gap
