"""The settings of VDN. docs/methods/vdn.md explains each one."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from dgtf.settings.base import Count, Fraction, MethodSettings, Weight

_LIGHT = {
    "networks": "light",
    "style_size": 16,
    "style_width": 16,
    "generator_width": 48,
    "critic_width": 16,
    "prior": "marginal",
    "reg_weight": 0.25,
    "content": "plain",
    "reconstruction": "rms",
    "restyle_weight": 0.5,
    "gan_loss": "hinge",
    "gan_weight": 0.05,
    "critic_every": 1,
    "swap_share": 0.5,
    "swap_weight": 0.5,
    "task_trains_generator": False,
    "warmup_steps": 60,
}


class VDNSettings(MethodSettings):
    """The defaults are the paper's, but for `reconstruction`, which needs a pretrained backbone."""

    name: str = "vdn"
    split: str = "auto"

    regularizer: Literal["adversarial", "reparameterized", "none"] = "adversarial"
    prior: Literal["normal", "marginal"] = "normal"
    posterior: bool = True
    reconstruction: Literal["perceptual", "pixels", "rms"] = "pixels"
    gan_loss: Literal["linear", "hinge"] = "linear"
    reg_weight: Weight = 0.1
    rec_weight: Weight = 1.0
    gan_weight: Weight = 1.0
    restyle_weight: Weight = 0.0
    r1_weight: Weight = 0.0
    real_weight: Weight = 1.0
    swap_weight: Weight = 1.0
    swap_ramp: tuple[Fraction, Fraction] = (0.0, 0.0)
    swap_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    task_trains_generator: bool = True
    content: Literal["shared", "detached", "plain", "negated"] = "shared"
    critic_every: Count = 5

    networks: Literal["paper", "light", "compact", "guided"] = "paper"
    style_size: Count = 128
    style_width: Count = 64
    generator_width: Annotated[int, Field(ge=0)] = 0  # 0: the content's channels plus `style_size`.
    critic_width: Count = 64

    presets: ClassVar = {"light": _LIGHT}
    search_space: ClassVar = {
        "rec_weight": {"min": 0.2, "max": 5.0, "log": True},
        "gan_weight": {"min": 0.01, "max": 2.0, "log": True},
        "swap_weight": {"min": 0.2, "max": 1.0},
    }
    min_domains: ClassVar[int] = 2
    why_domains: ClassVar[str] = "it learns by moving one domain's style onto another's images"

    def optimizer_roles(self) -> tuple[str, ...]:
        return ("generator", "critic")

    @model_validator(mode="after")
    def _ramp_rises(self) -> Self:
        start, end = self.swap_ramp
        if start > end:
            raise ValueError(f"swap_ramp ends before it starts. Did you mean [{end}, {start}]?")
        return self
