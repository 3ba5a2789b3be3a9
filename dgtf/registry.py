"""Makes methods and backbones reachable from recipes by name."""

import functools
from collections.abc import Callable
from typing import TypeVar

import keras

from dgtf.errors import InputError
from dgtf.methods.auglearn import AugLearn
from dgtf.methods.base import Method
from dgtf.methods.coral import CORAL
from dgtf.methods.cutmix import CutMix
from dgtf.methods.cutout import Cutout
from dgtf.methods.dropblock import DropBlock
from dgtf.methods.erm import ERM
from dgtf.methods.irm import IRM
from dgtf.methods.mixstyle import MixStyle
from dgtf.methods.mldg import MLDG
from dgtf.methods.vdn import VDN
from dgtf.networks.backbones import BACKBONES
from dgtf.networks.classifier import Classifier
from dgtf.networks.precision import float32_copy
from dgtf.settings.methods import METHOD_SETTINGS
from dgtf.settings.models import MODEL_SETTINGS, ModelSettings

METHODS: dict[str, type[Method]] = {
    method.Settings.model_fields["name"].default: method
    for method in (ERM, VDN, AugLearn, MixStyle, Cutout, CutMix, DropBlock, MLDG, IRM, CORAL)
}

_ADDED_LATER = {"dinov2"}  # Users were free to register these names, so theirs wins.

M = TypeVar("M", bound=type[Method])
B = TypeVar("B", bound=Callable[..., Classifier])


def register_method(name: str) -> Callable[[M], M]:
    """A class decorator: `method.name = name` then trains it, and `[method]` fills its `Settings`."""

    def register(method: M) -> M:
        _refuse_second(name, METHODS, method)
        METHODS[name], METHOD_SETTINGS[name] = method, method.Settings
        return keras.saving.register_keras_serializable("dgtf.methods", name)(method)

    return register


def register_backbone(name: str, *, settings: type[ModelSettings] = ModelSettings) -> Callable[[B], B]:
    """A decorator for `function(settings, *, image_size, class_names) -> dgtf.Classifier`."""

    def register(function: B) -> B:
        _refuse_second(name, BACKBONES, function)

        @functools.wraps(function)
        def build(settings: ModelSettings, *, image_size: tuple[int, int], class_names: list[str]) -> Classifier:
            classifier = function(settings, image_size=image_size, class_names=class_names)
            _check_backbone(name, classifier, class_names)
            return classifier

        BACKBONES[name], MODEL_SETTINGS[name] = build, settings
        return function

    return register


def _check_backbone(name: str, classifier: object, class_names: list[str]) -> None:
    """Finds now what would otherwise fail only when training ends, and the model is saved."""
    if not isinstance(classifier, Classifier) or classifier.class_names != class_names:
        raise InputError(f"The backbone '{name}' must return a dgtf.Classifier with the class_names it is given.")
    try:
        float32_copy(classifier)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The backbone '{name}' cannot be saved and loaded safely. Replace any Lambda with a layer class, and "
            "mark your classes with @keras.saving.register_keras_serializable()."
        ) from error


def _refuse_second(name: str, registry: dict, newcomer: Callable) -> None:
    """A notebook may define its own again, but nothing may take another module's name."""
    if (
        name in registry
        and name not in _ADDED_LATER
        and getattr(registry[name], "__module__", None) != newcomer.__module__
    ):
        raise InputError(f"The name '{name}' is taken. Register yours under another.")
