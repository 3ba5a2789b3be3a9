"""The settings of the built-in methods. Their pages under docs/methods explain each one."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from dgtf.settings.base import Count, Fraction, MethodSettings, Positive, Weight, chosen_by


def _by_name(values: Any) -> Any:
    return chosen_by("name", "erm", METHOD_SETTINGS, values)


AnyMethodSettings = Annotated[SerializeAsAny[MethodSettings], BeforeValidator(_by_name)]


class ERMSettings(MethodSettings):
    name: str = "erm"


class MixStyleSettings(MethodSettings):
    name: str = "mixstyle"
    stages: tuple[str, ...] = ()  # Empty: the first three, but never the last feature map.
    probability: Fraction = 0.5
    alpha: Positive = 0.1

    search_space: ClassVar = {"probability": {"min": 0.2, "max": 0.9}, "alpha": {"min": 0.05, "max": 1.0, "log": True}}


class CutoutSettings(MethodSettings):
    name: str = "cutout"
    side: Fraction = 0.5

    search_space: ClassVar = {"side": {"min": 0.2, "max": 0.7}}


class CutMixSettings(MethodSettings):
    name: str = "cutmix"
    alpha: Positive = 1.0
    probability: Fraction = 0.5

    search_space: ClassVar = {"probability": {"min": 0.1, "max": 1.0}}


class DropBlockSettings(MethodSettings):
    name: str = "dropblock"
    stages: tuple[str, ...] = ()  # Empty: the last two feature maps.
    rate: Annotated[float, Field(ge=0, lt=1)] = 0.1
    block_size: Count = 3

    search_space: ClassVar = {"rate": {"min": 0.02, "max": 0.3}}


class MLDGSettings(MethodSettings):
    name: str = "mldg"
    weight: Weight = 1.0
    inner_rate: Positive = 0.01

    search_space: ClassVar = {
        "weight": {"min": 0.1, "max": 10.0, "log": True},
        "inner_rate": {"min": 0.001, "max": 0.1, "log": True},
    }
    min_domains: ClassVar[int] = 2


class IRMSettings(MethodSettings):
    name: str = "irm"
    weight: Weight = 1.0
    weight_from: Fraction = 0.0  # Until this share of training, the penalty's weight is 1.

    search_space: ClassVar = {
        "weight": {"min": 0.1, "max": 1000.0, "log": True},
        "weight_from": {"min": 0.0, "max": 0.8},
    }
    min_domains: ClassVar[int] = 2


class CORALSettings(MethodSettings):
    name: str = "coral"
    weight: Weight = 1.0

    search_space: ClassVar = {"weight": {"min": 0.1, "max": 10.0, "log": True}}
    min_domains: ClassVar[int] = 2


class VDNSettings(MethodSettings):
    """The defaults are the paper's, but for `reconstruction`, which needs a pretrained backbone."""

    name: str = "vdn"
    split: str = "auto"

    regularizer: Literal["adversarial", "reparameterized", "none"] = "adversarial"
    prior: Literal["normal", "marginal"] = "normal"
    posterior: bool = True
    reconstruction: Literal["perceptual", "pixels"] = "pixels"
    gan_loss: Literal["linear", "hinge"] = "linear"
    reg_weight: Weight = 0.1
    rec_weight: Weight = 1.0
    gan_weight: Weight = 1.0
    r1_weight: Weight = 0.0
    real_weight: Weight = 1.0
    swap_weight: Weight = 1.0
    swap_ramp: tuple[Fraction, Fraction] = (0.0, 0.0)
    task_trains_generator: bool = True
    content: Literal["shared", "detached", "negated"] = "shared"
    critic_every: Count = 5

    networks: Literal["paper", "compact", "guided"] = "paper"
    style_size: Count = 128
    style_width: Count = 64
    generator_width: Annotated[int, Field(ge=0)] = 0  # 0: the content's channels plus `style_size`.
    critic_width: Count = 64

    search_space: ClassVar = {
        "rec_weight": {"min": 0.2, "max": 5.0, "log": True},
        "gan_weight": {"min": 0.05, "max": 2.0, "log": True},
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


class AugLearnSettings(MethodSettings):
    name: str = "auglearn"
    base: AnyMethodSettings = Field(default_factory=ERMSettings)
    space: Literal["pixels", "frequency"] = "pixels"
    whiten: bool = False
    learning: Literal["implicit", "direct", "frozen"] = "implicit"
    augmented_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    keep_raw: bool = True
    hold_out: bool = True
    residual: bool = False
    restrained: bool = True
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

    @model_validator(mode="after")
    def _wraps_a_plain_method(self) -> Self:
        if isinstance(self.base, AugLearnSettings):
            raise ValueError("AugLearn cannot wrap itself. Choose another base, such as 'erm'.")
        return self


METHOD_SETTINGS: dict[str, type[MethodSettings]] = {
    settings.model_fields["name"].default: settings for settings in MethodSettings.__subclasses__()
}
