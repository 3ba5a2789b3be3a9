"""The settings of the built-in backbones."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator, model_validator

from dgtf.settings.base import Count, Settings, chosen_by


class ModelSettings(Settings):
    """The `[model]` table of a recipe. A backbone of your own adds its keys in a subclass."""

    backbone: str = ""
    weights: str = ""  # A KerasHub preset: "hf://...[@REVISION]", "kaggle://..." or a folder. Empty: random weights.


class ConvNetSettings(ModelSettings):
    backbone: str = "convnet"
    width: Count = 64

    @field_validator("weights")
    @classmethod
    def _is_not_pretrained(cls, weights: str) -> str:
        if weights:
            raise ValueError("the ConvNet has no pretrained weights. Set model.backbone too, such as 'resnet18'.")
        return weights


class DINOv2Settings(ModelSettings):
    backbone: str = "dinov2"
    patch_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0


class KerasHubSettings(ModelSettings):
    backbone: str = "keras_hub"

    @model_validator(mode="after")
    def _names_a_preset(self) -> Self:
        if not self.weights:
            raise ValueError("the backbone 'keras_hub' takes its shape from model.weights. Give it a preset.")
        return self


PRETRAINED = ("resnet18", "resnet50", "densenet121", "dinov2", "keras_hub")
MODEL_SETTINGS: dict[str, type[ModelSettings]] = {
    "convnet": ConvNetSettings,
    **dict.fromkeys(PRETRAINED, ModelSettings),
    "dinov2": DINOv2Settings,
    "keras_hub": KerasHubSettings,
}


def _by_backbone(values: Any) -> Any:
    return chosen_by("backbone", "convnet", MODEL_SETTINGS, values)


AnyModelSettings = Annotated[SerializeAsAny[ModelSettings], BeforeValidator(_by_backbone)]
