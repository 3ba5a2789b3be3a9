"""The settings of VDN. docs/methods/vdn.md explains each one."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from dgtf.settings.base import Count, MethodSettings, Weight


class VDNSettings(MethodSettings):
    name: str = "vdn"
    networks: Literal["light", "paper"] = "light"
    split: str = "auto"
    generator_width: Count = 48
    critic_width: Count = 16

    regularizer: Literal["adversarial", "reparameterized", "none"] = "adversarial"
    posterior: bool = True
    reconstruction: Literal["auto", "pixels", "perceptual"] = "auto"
    reg_weight: Weight = 0.1
    rec_weight: Weight = 1.0
    gan_weight: Weight = 0.05
    swap_weight: Weight = 1.0
    warmup_steps: Annotated[int, Field(ge=0)] = 60

    search_space: ClassVar = {
        "rec_weight": {"min": 0.2, "max": 5.0, "log": True},
        "gan_weight": {"min": 0.01, "max": 0.5, "log": True},
        "swap_weight": {"min": 0.2, "max": 1.0},
    }
    min_domains: ClassVar[int] = 2
    why_domains: ClassVar[str] = "it learns by moving one domain's style onto another's images"

    def optimizer_roles(self) -> tuple[str, ...]:
        return ("generator", "critic")
