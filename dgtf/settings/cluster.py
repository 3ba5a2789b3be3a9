"""`TF_CONFIG`, checked here because TensorFlow answers a mistake in it by waiting for ever."""

import os
import re
from typing import Literal, Self

import pydantic

from dgtf.errors import InputError

_EXAMPLE = '{"cluster": {"worker": ["host0:23456", "host1:23456"]}, "task": {"type": "worker", "index": 0}}'


class _Task(pydantic.BaseModel):
    type: Literal["chief", "worker"]
    index: pydantic.NonNegativeInt


class _Cluster(pydantic.BaseModel):
    cluster: dict[str, list[str]] = {}

    @property
    def addresses(self) -> list[str]:
        return [address for addresses in self.cluster.values() for address in addresses]


class _Config(_Cluster):
    task: _Task

    @pydantic.model_validator(mode="after")
    def _can_meet(self) -> Self:
        if others := self.cluster.keys() - {"chief", "worker"}:
            raise ValueError(f"dgtf has only a chief and workers, and no '{min(others)}'")
        for address in self.addresses:
            port = re.fullmatch(r"[^\s/]+:(\d{1,5})", address)
            if not port or not 0 < int(port[1]) < 2**16:
                raise ValueError(f"'{address}' is not HOST:PORT")
        if len(set(self.addresses)) < len(self.addresses):
            raise ValueError("two workers have the same address")
        if len(self.cluster.get("chief", ())) > 1:
            raise ValueError("there is more than one chief")
        if self.task.index >= len(self.cluster.get(self.task.type, ())):
            raise ValueError("its task is not one of its cluster's, which are numbered from 0")
        return self


def worker_count() -> int:
    """How many processes share this one's run."""
    text = os.environ.get("TF_CONFIG") or "{}"
    try:
        if len(_Cluster.model_validate_json(text).addresses) < 2:
            return 1  # Cloud services describe a lone machine in words of their own.
        return len(_Config.model_validate_json(text).addresses)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        cause = ": ".join(filter(None, [place, first["msg"].removeprefix("Value error, ")]))
        raise InputError(f"TF_CONFIG cannot be used ({cause}). It should look like {_EXAMPLE}.") from None
