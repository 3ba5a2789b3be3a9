"""Every method that a recipe can name. Nothing here imports TensorFlow, so a recipe's mistakes are reported at once."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from dgtf.errors import refuse_taken_name
from dgtf.methods.auglearn.settings import AugLearnSettings
from dgtf.methods.vdn.settings import VDNSettings
from dgtf.settings import baselines
from dgtf.settings.base import METHOD_SETTINGS, AnyMethodSettings

if TYPE_CHECKING:
    from dgtf.stepping.method import Method

M = TypeVar("M", bound="type[Method]")

__all__ = ["METHOD_SETTINGS", "AnyMethodSettings"]  # From here, they know the built-in methods.
METHOD_SETTINGS.update(
    {each.model_fields["name"].default: each for each in (*baselines.ALL, VDNSettings, AugLearnSettings)}
)
# The module of each built-in method, which registers it on being imported.
BUILT_IN = {name: f"dgtf.methods.{name}" for name in METHOD_SETTINGS} | {
    "vdn": "dgtf.methods.vdn.method",
    "auglearn": "dgtf.methods.auglearn.method",
}
REGISTERED: dict[str, "type[Method]"] = {}


def method_named(name: str) -> "type[Method]":
    if name in BUILT_IN:
        importlib.import_module(BUILT_IN[name])
    return REGISTERED[name]


def register_method(name: str) -> Callable[[M], M]:
    """A class decorator: `method.name = name` then trains it, and `[method]` fills its `Settings`."""

    def register(method: M) -> M:
        import keras

        is_built_in = method.__module__ == BUILT_IN.get(name)
        if not is_built_in:
            refuse_taken_name(name, dict.fromkeys(BUILT_IN) | REGISTERED, method)
        REGISTERED[name], METHOD_SETTINGS[name] = method, method.Settings
        saved_as = (method.keras_package,) if is_built_in else ("dgtf.methods", name)
        return keras.saving.register_keras_serializable(*saved_as)(method)

    return register
