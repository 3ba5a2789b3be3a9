"""Every method that a recipe can name. Nothing here imports TensorFlow, so a recipe's mistakes are reported at once."""

import ast
import importlib
import pkgutil
from collections import UserDict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, SerializeAsAny

from dgtf.errors import refuse_taken_name
from dgtf.settings.base import MethodSettings, chosen_by

if TYPE_CHECKING:
    from dgtf.stepping.method import Method

M = TypeVar("M", bound="type[Method]")

_HERE = Path(__file__).parent
_BUILT_IN = {module.name: module.ispkg for module in pkgutil.iter_modules([str(_HERE)]) if module.name != "catalogue"}
# Users were free to register these names, so theirs wins.
_ADDED_LATER = {"dann", "ddaig", "dsu", "fact", "groupdro", "mixup", "rsc"}
_QUICK_IMPORTS = ("typing", "pydantic", "dgtf.settings")


def register_method(name: str) -> Callable[[M], M]:
    """A class decorator: `method.name = name` then trains it, and `[method]` fills its `Settings`."""

    def register(method: M) -> M:
        import keras

        if name in _BUILT_IN and method.__module__ == _home(name):
            if METHODS.data[name] is None:
                METHODS[name] = method
                # Recipes may already hold settings that were read ahead of this import.
                METHOD_SETTINGS[name] = method.Settings = METHOD_SETTINGS.data[name] or method.Settings
            return keras.saving.register_keras_serializable(method.keras_package)(method)
        if name not in _ADDED_LATER or getattr(METHODS.data[name], "__module__", _home(name)) != _home(name):
            refuse_taken_name(name, METHODS, method)
        METHODS[name], METHOD_SETTINGS[name] = method, method.Settings
        return keras.saving.register_keras_serializable("dgtf.methods", name)(method)

    return register


class _LoadedOnUse(UserDict[str, Any]):
    """It knows the built-in methods' names from the start, and loads each one's value when it is first asked for."""

    def __init__(self, load: Callable[[str], Any]) -> None:
        super().__init__(dict.fromkeys(_BUILT_IN))
        self._load = load

    def __getitem__(self, name: str) -> Any:
        if self.data[name] is None:
            self.data[name] = self._load(name)
        return self.data[name]


def _home(name: str) -> str:
    return f"dgtf.methods.{name}.method" if _BUILT_IN[name] else f"dgtf.methods.{name}"


def _import_method(name: str) -> "type[Method]":
    importlib.import_module(_home(name))
    return METHODS.data[name]


def _read_settings(name: str) -> type[MethodSettings]:
    if _BUILT_IN[name]:
        found = vars(importlib.import_module(f"dgtf.methods.{name}.settings"))
    else:
        found = _run_settings_alone(_HERE / f"{name}.py", _home(name))
    return next(value for key, value in found.items() if key.lower() == f"{name.replace('_', '')}settings")


def _run_settings_alone(path: Path, module: str) -> dict[str, Any]:
    """Runs only the settings of a one-file method, and their imports: the rest of the file needs TensorFlow."""
    statements: list[ast.stmt] = [
        node
        for node in ast.parse(path.read_text("utf-8")).body
        if (isinstance(node, ast.ImportFrom) and str(node.module).startswith(_QUICK_IMPORTS))
        or (isinstance(node, ast.ClassDef) and node.name.endswith("Settings"))
    ]
    found = {"__name__": module}
    exec(compile(ast.Module(statements, []), path, "exec"), found)
    return found


METHODS = _LoadedOnUse(_import_method)
METHOD_SETTINGS = _LoadedOnUse(_read_settings)

# A `[method]` table, read with the settings that its `name` stands for. Without one, it is ERM.
AnyMethodSettings = Annotated[
    SerializeAsAny[MethodSettings],
    BeforeValidator(lambda values: chosen_by("name", "erm", METHOD_SETTINGS, values)),
    Field(default_factory=dict, validate_default=True),
]
