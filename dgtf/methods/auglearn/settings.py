"""The settings of AugLearn. docs/methods/auglearn.md explains each one."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from dgtf.errors import InputError
from dgtf.methods.catalogue import AnyMethodSettings
from dgtf.settings.base import Count, MethodSettings, Positive


class AugLearnSettings(MethodSettings):
    name: str = "auglearn"
    base: AnyMethodSettings
    space: Literal["pixels", "frequency"] = "pixels"
    whiten: bool = False
    learning: Literal["implicit", "direct", "frozen"] = "implicit"
    augmented_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    keep_raw: bool = True
    hold_out: bool = True
    residual: bool = False
    restrained: bool = True
    recolour: bool = False
    inner_steps: Count = 5
    neumann_terms: Count = 2
    neumann_step: Positive = 0.01

    search_space: ClassVar = {
        "augmented_share": {"min": 0.2, "max": 0.8},
        "inner_steps": {"min": 2, "max": 10},
        "neumann_step": {"min": 0.001, "max": 0.05, "log": True},
    }
    min_domains: ClassVar[int] = 2
    why_domains: ClassVar[str] = "each episode holds one out as a pseudo target and trains on the others"

    def optimizer_roles(self) -> tuple[str, ...]:
        return ("augmenter", *self.base.optimizer_roles())

    def check_domains(self, count: int) -> None:
        super().check_domains(count)
        if count == 2 and self.hold_out and getattr(self.base, "compares_domains", False):
            raise InputError(
                f"AugLearn holds one of the 2 source domains out, which leaves '{self.base.name}' nothing to compare. "
                "Add a domain, or choose another base."
            )

    @model_validator(mode="after")
    def _wraps_a_plain_method(self) -> Self:
        if isinstance(self.base, AugLearnSettings):
            raise ValueError("AugLearn cannot wrap itself. Choose another base, such as 'erm'.")
        return self
