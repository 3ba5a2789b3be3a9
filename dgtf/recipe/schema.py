"""Every key of a recipe. docs/recipes.md explains them."""

import csv
import io
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import Field, field_validator, model_validator

from dgtf.errors import abridge, suggest
from dgtf.methods.catalogue import AnyMethodSettings
from dgtf.settings.base import Count, Fraction, Positive, Settings, Weight
from dgtf.settings.models import AnyModelSettings, ConvNetSettings

FORMAT = 2
NO_TARGET, EVERY_TARGET = "none", "all"
_VARYING = (
    "crop_from", "crop_area", "flip", "flip_vertical", "quarter_turns", "stain_jitter", "colour_jitter", "grey", "blur",
    "amplitude_mix", "negate_channels", "random_convolution",
)  # fmt: skip

Side = Annotated[int, Field(ge=8, le=4096)]
Decay = Annotated[float, Field(ge=0, lt=1)]


def target_text(names: Sequence[str]) -> str:
    """`data.target` for these domains."""
    if len(names) < 2:
        return names[0] if names else NO_TARGET
    csv.writer(line := io.StringIO(), lineterminator="").writerow(names)
    return line.getvalue()


class DataSettings(Settings):
    dataset: Literal["own", "quickstart", "pacs", "digits_dg", "office_home", "mini_domainnet", "camelyon17"] = "own"
    path: str = ""
    target: str = NO_TARGET  # Several stand between commas, as in a line of CSV.
    validation_domain: str = ""
    exclude: tuple[str, ...] = ()
    validation_share: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    skip_broken: bool = False
    balance_classes: bool = False

    image_size: tuple[Side, Side] = (32, 32)
    resize: Literal["stretch", "pad", "crop"] = "stretch"
    crop_from: Annotated[float, Field(ge=1, le=2)] = 1.0
    crop_area: Annotated[float, Field(gt=0, le=1)] = 1.0
    flip: bool = False
    flip_vertical: bool = False
    quarter_turns: bool = False
    stain_jitter: Fraction = 0.0
    colour_jitter: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    grey: Fraction = 0.0
    blur: Weight = 0.0
    amplitude_mix: Fraction = 0.0
    negate_channels: bool = False
    random_convolution: Fraction = 0.0

    @field_validator("image_size", mode="before")
    @classmethod
    def _square_if_one_number(cls, size: Any) -> Any:
        if not isinstance(size, int | tuple):
            raise ValueError(f"{size!r} should be a whole number, or [height, width].")
        return (size, size) if isinstance(size, int) else size

    @field_validator("target", mode="before")
    @classmethod
    def _joined_if_a_list(cls, target: Any) -> Any:
        is_list = isinstance(target, tuple) and all(isinstance(name, str) for name in target)
        return target_text(target) if is_list else target

    @model_validator(mode="after")
    def _turns_only_squares(self) -> Self:
        if self.quarter_turns and len(set(self.image_size)) > 1:
            raise ValueError("quarter_turns needs a square image_size. Use flip and flip_vertical instead.")
        return self

    @property
    def size_before_crop(self) -> tuple[int, int]:
        height, width = self.image_size
        return round(height * self.crop_from), round(width * self.crop_from)


class OptimizerSettings(Settings):
    """As in PyTorch, which the papers used, `weight_decay` is added to the gradient, except in AdamW."""

    name: Literal["sgd", "rmsprop", "adam", "adamw"] = "adam"
    learning_rate: Positive = 1e-3
    momentum: Decay = 0.9  # Adam's first beta. RMSprop has none.
    weight_decay: Weight = 0.0
    clip_norm: Weight = 0.0
    schedule: Literal["constant", "cosine", "step"] = "constant"
    drop_at: Fraction = 0.8
    warmup: Decay = 0.0


class TrainSettings(Settings):
    seed: Annotated[int, Field(ge=0, le=2**31 - 1)] = 0
    steps: Annotated[int, Field(ge=0)] = 0  # 0: as many as `epochs` takes.
    epochs: Positive = 10.0
    batch_size: Count = 48
    domains_per_step: Annotated[int, Field(ge=0)] = 0  # 0: all, unless a batch is too small for that.
    optimizer: OptimizerSettings = Field(default_factory=OptimizerSettings)
    auxiliary: dict[str, OptimizerSettings] = Field(default_factory=dict)
    freeze: str = ""  # The last of the stages that keep their weights.
    probe_images: Annotated[int, Field(ge=0)] = 0
    probe_only: bool = False  # The last layer is fitted to all the images, and no step is taken.

    metric: Literal["accuracy", "balanced_accuracy"] = "accuracy"
    select: Literal["last", "best", "average", "swad", "diwa"] = "last"
    average_from: Fraction = 0.5
    branches: Annotated[int, Field(ge=2)] = 4
    validations: Count = 5
    checkpoint_every: Count = 200

    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "float32"
    xla: Literal["auto", "on", "off"] = "auto"
    steps_per_execution: Count = 1
    gpus: Annotated[int, Field(ge=0)] = 0  # 0: one if there is any, or as many as the run began on.

    @model_validator(mode="after")
    def _swad_has_a_curve(self) -> Self:
        if self.select == "swad" and self.validations < 10:
            raise ValueError("SWAD finds its interval on the validation curve. Set train.validations to 10 or more.")
        return self


class Range(Settings):
    """The values that tuning may give one key: a list of `values`, or else `min` to `max`."""

    values: tuple[Any, ...] = ()
    min: int | float = 0
    max: int | float = 0
    log: bool = False

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if not self.values and not (self.min < self.max and (self.min > 0 or not self.log)):
            raise ValueError("give `values`, or `min` below `max`; with `log`, both above zero.")
        return self


class TuneSettings(Settings):
    algorithm: Literal["random", "bayesian", "hyperband"] = "bayesian"
    objective: Literal["held_out", "validation"] = "held_out"
    space: dict[str, Range] = Field(default_factory=dict)  # Empty: the method's default space.
    seen_domains: tuple[str, ...] = ()

    @field_validator("space", mode="before")
    @classmethod
    def _join_dotted_keys(cls, space: Any) -> Any:
        """TOML reads `train.seed = {...}` as nested tables, unless the key is in quotes."""
        if not isinstance(space, dict):
            return space
        joined = {}
        for key, value in space.items():
            if isinstance(value, dict) and value and all(isinstance(inner, dict) for inner in value.values()):
                joined.update(cls._join_dotted_keys({f"{key}.{name}": inner for name, inner in value.items()}))
            else:
                joined[key] = value
        return joined


class Recipe(Settings):
    format: Literal[2] = 2
    name: str = "recipe"
    data: DataSettings = Field(default_factory=DataSettings)
    model: AnyModelSettings = Field(default_factory=ConvNetSettings)
    method: AnyMethodSettings
    train: TrainSettings = Field(default_factory=TrainSettings)
    tune: TuneSettings = Field(default_factory=TuneSettings)

    @model_validator(mode="after")
    def _tables_agree(self) -> Self:
        roles = self.method.optimizer_roles()
        for role in self.train.auxiliary:
            if role not in roles:
                remedy = suggest(role, roles) if roles else "Remove that table."
                raise ValueError(f"train.auxiliary.{role}: '{self.method.name}' has no such optimizer. {remedy}")
        return self

    @model_validator(mode="after")
    def _a_probe_asks_for_no_training(self) -> Self:
        if not self.train.probe_only:
            return self
        data, train = self.data, self.train
        asked = {f"data.{key}": getattr(data, key) != DataSettings.model_fields[key].default for key in _VARYING}
        asked |= {"method": self.method.name != "erm", "train.steps": train.steps > 0}
        asked |= {"train.select": train.select != "last"}
        if keys := [key for key, is_asked in asked.items() if is_asked]:
            raise ValueError(
                f"A probe takes no steps, and sees each image once as it is, so it cannot use {abridge(keys)}. "
                "Leave that out, or fine-tune with a recipe such as custom_best_cpu."
            )
        return self

    def settled(self, **tables: dict[str, Any]) -> Self:
        """With values that dgtf has worked out itself, and so need no second check."""
        return self.model_copy(update={key: getattr(self, key).model_copy(update=new) for key, new in tables.items()})

    def values(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def to_toml(self) -> str:
        return tomli_w.dumps(self.values())
