"""Makes a user's backbone reachable from recipes by name."""

import functools
from collections.abc import Callable
from typing import TypeVar

from dgtf.errors import InputError, refuse_taken_name
from dgtf.networks.backbones import BACKBONES
from dgtf.networks.classifier import Classifier
from dgtf.networks.precision import float32_copy
from dgtf.settings.models import MODEL_SETTINGS, ModelSettings

_ADDED_LATER = {"dinov2", "keras_hub"}  # Users were free to register these names, so theirs wins.

B = TypeVar("B", bound=Callable[..., Classifier])


def register_backbone(name: str, *, settings: type[ModelSettings] = ModelSettings) -> Callable[[B], B]:
    """A decorator for `function(settings, *, image_size, class_names) -> dgtf.Classifier`."""

    def register(function: B) -> B:
        if name not in _ADDED_LATER:
            refuse_taken_name(name, BACKBONES, function)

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
