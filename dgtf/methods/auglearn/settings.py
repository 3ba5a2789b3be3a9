"""The settings of AugLearn. docs/methods/auglearn.md explains each one."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from dgtf.settings.base import AnyMethodSettings, Count, MethodSettings, Positive, Weight


class AugLearnSettings(MethodSettings):
    name: str = "auglearn"
    base: AnyMethodSettings
    space: Literal["pixels", "frequency"] = "pixels"
    learning: Literal["implicit", "direct", "frozen"] = "implicit"
    augmented_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    spread: Weight = 1.0
    inner_steps: Count = 5
    neumann_terms: Count = 2
    neumann_step: Positive = 0.002

    search_space: ClassVar = {
        "spread": {"min": 0.2, "max": 2.0, "log": True},
        "inner_steps": {"min": 2, "max": 10},
        "neumann_step": {"min": 0.0005, "max": 0.004, "log": True},  # Past it, a ResNet-18's series diverges.
    }
    min_domains: ClassVar[int] = 2
    why_domains: ClassVar[str] = "each episode holds one out as a pseudo target and augments the others"

    def optimizer_roles(self) -> tuple[str, ...]:
        return ("augmenter", *self.base.optimizer_roles())

    @model_validator(mode="after")
    def _wraps_a_plain_method(self) -> Self:
        if isinstance(self.base, AugLearnSettings):
            raise ValueError("AugLearn cannot wrap itself. Choose another base, such as 'erm'.")
        return self
