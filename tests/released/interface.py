"""The public interface as lines of text, so that a release's can be compared with today's."""

import inspect
import typing

import click
import pydantic

import dgtf
from dgtf.cli import dgtf as command_line
from dgtf.recipe.loading import builtin_recipes, load_recipe

METHODS = ("erm", "vdn", "auglearn", "mixstyle", "cutout", "cutmix", "dropblock", "mldg", "irm", "coral")
BACKBONES = ("convnet", "resnet18", "resnet50", "densenet121", "dinov2")


def interface(*, inherited):
    """With `inherited`, a class also counts the members that it has from dgtf's other classes."""
    lines = {*python_names(inherited), *flags(command_line, "dgtf"), *keys(type(load_recipe("quickstart")), "key ")}
    for key, names in (("method.name", METHODS), ("model.backbone", BACKBONES)):
        table = key.partition(".")[0]
        for name in names:
            lines.update(keys(type(getattr(load_recipe("quickstart", {key: name}), table)), f"key {table}[{name}]."))
    for folder in ("", "parts", "variants"):
        lines.update(f"recipe {folder}/{name}" for name in builtin_recipes(folder))
    return lines


def python_names(inherited):
    for name in {*dgtf.__all__, *dir(dgtf)}:
        if name.startswith("_") or inspect.ismodule(value := getattr(dgtf, name)):
            continue
        yield f"dgtf.{name}"
        if inspect.isfunction(value):
            yield from arguments(f"dgtf.{name}", value)
        elif inspect.isclass(value):
            owners = [owner for owner in value.__mro__ if owner.__module__.startswith("dgtf.")]
            for member in {member for owner in owners[: None if inherited else 1] for member in vars(owner)}:
                if member == "__init__" or not member.startswith(("_", "model_")):
                    yield f"dgtf.{name}.{member}"
                    if inspect.isroutine(routine := getattr(value, member)):
                        yield from arguments(f"dgtf.{name}.{member}", routine)


def arguments(name, function):
    """Each way to call it: an argument by its place, by its name, or left out."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name}({'*' if each.kind is each.VAR_POSITIONAL else '**'})"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name}({each.name} in place {place})"
        yield f"{name}({each.name})"
        yield f"{name}({each.name} is {'required' if each.default is each.empty else 'optional'})"


def flags(command, name):
    yield name
    for each in command.params:
        for flag in each.opts:
            yield f"{name} {flag}"
            yield f"{name} {flag} is {'required' if each.required else 'optional'}"
            if isinstance(each.type, click.Choice):
                yield from (f"{name} {flag} {choice}" for choice in each.type.choices)
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{name} {word}")


def keys(settings, prefix):
    for name, field in settings.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if typing.get_origin(kind) is typing.Literal:
                yield from (f"{prefix}{name} = {choice}" for choice in typing.get_args(kind))
            elif inspect.isclass(kind) and issubclass(kind, pydantic.BaseModel) and name != "base":
                yield from keys(kind, f"{prefix}{name}.")
