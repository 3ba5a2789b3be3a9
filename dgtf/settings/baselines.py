"""The settings of ERM and the papers' rivals. docs/methods/baselines.md explains each one."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from dgtf.settings.base import Count, Fraction, MethodSettings, Positive, Weight


class ERMSettings(MethodSettings):
    name: str = "erm"


class CORALSettings(MethodSettings):
    name: str = "coral"
    weight: Weight = 1.0

    search_space: ClassVar = {"weight": {"min": 0.1, "max": 10.0, "log": True}}
    min_domains: ClassVar[int] = 2
    images_per_domain: ClassVar[int] = 2  # With one, the penalty is zero.


class CutMixSettings(MethodSettings):
    name: str = "cutmix"
    alpha: Positive = 1.0
    probability: Fraction = 0.5

    search_space: ClassVar = {"probability": {"min": 0.1, "max": 1.0}}


class CutoutSettings(MethodSettings):
    name: str = "cutout"
    side: Fraction = 0.5

    search_space: ClassVar = {"side": {"min": 0.2, "max": 0.7}}


class DANNSettings(MethodSettings):
    name: str = "dann"
    weight: Weight = 0.1
    warmup: Fraction = 0.0  # The share of training over which the weight rises.

    search_space: ClassVar = {"weight": {"min": 0.01, "max": 1.0, "log": True}}
    min_domains: ClassVar[int] = 2

    def optimizer_roles(self) -> tuple[str, ...]:
        return ("critic",)


class DDAIGSettings(MethodSettings):
    name: str = "ddaig"
    strength: Positive = 0.6  # On pixels in -1..1. It is Dassl's 0.3 on pixels in 0..1.
    share: Annotated[float, Field(gt=0, le=1)] = 0.5  # Of the changed images, in the classifier's loss.
    width: Count = 32

    search_space: ClassVar = {"strength": {"min": 0.2, "max": 1.4}, "share": {"min": 0.2, "max": 0.8}}
    min_domains: ClassVar[int] = 2

    def optimizer_roles(self) -> tuple[str, ...]:
        return ("generator", "critic")


class DropBlockSettings(MethodSettings):
    name: str = "dropblock"
    stages: tuple[str, ...] = ()  # Empty: the last two feature maps.
    rate: Annotated[float, Field(ge=0, lt=1)] = 0.1
    block_size: Count = 3

    search_space: ClassVar = {"rate": {"min": 0.02, "max": 0.3}}


class DSUSettings(MethodSettings):
    name: str = "dsu"
    stages: tuple[str, ...] = ()  # Empty: the first three, but never the last feature map.
    probability: Fraction = 0.5

    search_space: ClassVar = {"probability": {"min": 0.1, "max": 0.9}}


class FACTSettings(MethodSettings):
    name: str = "fact"
    strength: Fraction = 1.0
    weight: Weight = 2.0
    warmup: Fraction = 0.0  # The share of training over which the weight rises.
    temperature: Positive = 10.0
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9995

    search_space: ClassVar = {"strength": {"min": 0.2, "max": 1.0}, "weight": {"min": 0.5, "max": 200.0, "log": True}}


class GroupDROSettings(MethodSettings):
    name: str = "groupdro"
    rate: Weight = 0.01

    search_space: ClassVar = {"rate": {"min": 0.001, "max": 0.1, "log": True}}
    min_domains: ClassVar[int] = 2


class IRMSettings(MethodSettings):
    name: str = "irm"
    weight: Weight = 100.0
    weight_from: Fraction | Literal["auto"] = "auto"  # Until this share of training, or step 500, the weight is 1.

    search_space: ClassVar = {
        "weight": {"min": 0.1, "max": 1000.0, "log": True},
        "weight_from": {"min": 0.0, "max": 0.8},
    }
    min_domains: ClassVar[int] = 2
    images_per_domain: ClassVar[int] = 2  # With one, the penalty is zero.


class MixStyleSettings(MethodSettings):
    name: str = "mixstyle"
    stages: tuple[str, ...] = ()  # Empty: the first three, but never the last feature map.
    probability: Fraction = 0.5
    alpha: Positive = 0.1

    search_space: ClassVar = {"probability": {"min": 0.2, "max": 0.9}, "alpha": {"min": 0.05, "max": 1.0, "log": True}}


class MixupSettings(MethodSettings):
    name: str = "mixup"
    alpha: Positive = 0.2

    search_space: ClassVar = {"alpha": {"min": 0.1, "max": 10.0, "log": True}}


class MLDGSettings(MethodSettings):
    name: str = "mldg"
    weight: Weight = 1.0
    inner_rate: Positive = 0.01

    search_space: ClassVar = {
        "weight": {"min": 0.1, "max": 10.0, "log": True},
        "inner_rate": {"min": 0.001, "max": 0.1, "log": True},
    }
    min_domains: ClassVar[int] = 2


class RSCSettings(MethodSettings):
    name: str = "rsc"
    feature_share: Fraction = 1 / 3
    batch_share: Fraction = 1 / 3

    search_space: ClassVar = {"feature_share": {"min": 0.05, "max": 0.5}, "batch_share": {"min": 0.05, "max": 0.5}}


ALL = (
    ERMSettings, CORALSettings, CutMixSettings, CutoutSettings, DANNSettings, DDAIGSettings, DropBlockSettings,
    DSUSettings, FACTSettings, GroupDROSettings, IRMSettings, MixStyleSettings, MixupSettings, MLDGSettings,
    RSCSettings,
)  # fmt: skip
