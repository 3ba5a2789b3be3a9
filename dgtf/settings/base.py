"""The base of all settings, and the wording of their errors."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import BeforeValidator, Field, SerializeAsAny
from pydantic_core import ErrorDetails

from dgtf.errors import InputError, suggest

Count = Annotated[int, Field(ge=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]


class Settings(pydantic.BaseModel):
    """Named values that are checked once and never change. None is not a value: TOML has none."""

    model_config = pydantic.ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(dict(values))
        except pydantic.ValidationError as error:
            raise InputError("\n".join(map(_explain, error.errors()))) from None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key in values:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {cls._hint(key)}")
        return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}

    @classmethod
    def _hint(cls, key: str) -> str:
        """The key may be misspelt, or belong in one of this table's own tables."""
        inner = [path for path in cls._paths() if path.endswith(f".{'learning_rate' if key == 'lr' else key}")]
        return f"Did you mean '{inner[0]}'?" if inner else suggest(key, cls.model_fields)

    @classmethod
    def _paths(cls) -> Iterator[str]:
        for name, field in cls.model_fields.items():
            yield name
            if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
                yield from (f"{name}.{path}" for path in field.annotation._paths())


class MethodSettings(Settings):
    """The settings of one method: the `[method]` table of a recipe, or its constructor's keywords."""

    name: str = ""

    min_domains: ClassVar[int] = 1
    why_domains: ClassVar[str] = "it learns from the differences between them"
    search_space: ClassVar[dict[str, dict[str, Any]]] = {}  # What `dgtf tune` varies by default.

    def optimizer_roles(self) -> tuple[str, ...]:
        """The auxiliary optimizers that the method's `compile` takes, as `<role>_optimizer`."""
        return ()

    def check_domains(self, count: int) -> None:
        if count < self.min_domains:
            raise InputError(
                f"The method '{self.name}' needs at least {self.min_domains} source domains, because "
                f"{self.why_domains}; there is {count}. Add a domain, or use ERM."
            )


def chosen_by(key: str, default: str, registry: Mapping[str, type[Settings]], values: Any) -> Any:
    """Reads a table with the class that its `key` names."""
    if not isinstance(values, dict):
        return values
    name = values.get(key, default)
    if not isinstance(name, str) or name not in registry:
        raise ValueError(f"unknown {key} '{name}'. {suggest(name, registry)} For your own, add --import MODULE.")
    return registry[name].model_validate({**values, key: name})


METHOD_SETTINGS: dict[str, type[MethodSettings]] = {}  # `methods.catalogue` fills it.
# A `[method]` table, read with the settings that its `name` stands for. Without one, it is ERM.
AnyMethodSettings = Annotated[
    SerializeAsAny[MethodSettings],
    BeforeValidator(lambda values: chosen_by("name", "erm", METHOD_SETTINGS, values)),
    Field(default_factory=dict, validate_default=True),
]


def _explain(error: ErrorDetails) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    context = error.get("ctx", {})
    if error["type"] == "value_error":
        return f"{key}: {context['error']}" if key else str(context["error"])
    if error["type"] == "missing":
        return f"{key}: a value is missing."
    problem = error["msg"].replace("Input should", "it should").replace("valid tuple", "list")
    if error["type"] == "literal_error":
        problem = "no such choice. " + suggest(error["input"], re.findall(r"'(.*?)'", context["expected"]))[:-1]
    elif error["type"] == "model_type":
        problem = "it should be a table of settings"
    elif (bound := context.get("ge", context.get("le"))) is not None:
        problem += f". The nearest valid value is {bound}"
    return f"{key} = {error['input']!r}: {problem}."
