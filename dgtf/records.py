"""What dgtf's readers rely on in each stored record. A record may hold more."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class _Record(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _Scores(_Record):
    role: str
    images: int
    accuracy: float | None
    balanced_accuracy: float | None
    calibration_error: float | None
    recall: dict[str, float]


class _Finding(_Record):
    kind: str
    summary: str
    details: list[str]


class Result(_Record):
    recipe: str
    method: str
    seed: int
    steps: int
    batch_size: int
    metric: Literal["accuracy", "balanced_accuracy"]
    classes: Annotated[list[str], Field(min_length=2)]
    sources: list[str]
    target: str | None
    target_seen_in_tuning: bool
    split: str
    train_images: int
    temperature: float
    val_accuracy: float
    val_balanced_accuracy: float
    target_accuracy: float | None
    target_balanced_accuracy: float | None
    domains: dict[str, _Scores]
    findings: list[_Finding] = Field(default_factory=list)


_Rows = list[Annotated[list[Any], Field(min_length=4)]]


class Split(_Record):
    root: str
    train: _Rows
    validation: _Rows
    validation_overlap: _Rows = Field(default_factory=list)
    target: _Rows = Field(default_factory=list)
    overlap: _Rows = Field(default_factory=list)


class _Step(_Record):
    step: float


class History(_Record):
    records: list[_Step]


class _Data(_Record):
    dataset: str
    path: str
    image_size: Annotated[list[int], Field(min_length=2, max_length=2)]
    resize: str
    crop_from: float


class _Model(_Record):
    backbone: str


class StoredRecipe(_Record):
    name: str
    data: _Data
    model: _Model


class _Cell(_Record):
    model_config = ConfigDict(extra="forbid")

    recipe: str
    target: str
    seed: int
    folder: str


class SweepPlan(_Record):
    baseline: str
    cells: list[_Cell]
