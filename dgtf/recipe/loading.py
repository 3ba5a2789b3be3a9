"""From a name or a file, through `extends` and overrides, to a checked recipe."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dgtf.errors import InputError, suggest
from dgtf.files import check_format
from dgtf.methods.catalogue import METHOD_SETTINGS
from dgtf.migration.recipes import upgraded, upgraded_parent
from dgtf.recipe import catalogue
from dgtf.recipe.schema import FORMAT, Recipe

Table = dict[str, Any]
RecipeLike = str | Path | Recipe

_LARGEST_FILE = 1_000_000
_DEEPEST = 50
_MOST_DOTS = 200  # On one line. The parser's time grows with the square of a key's parts.
_MOST_FILES = 100


def load_recipe(recipe: RecipeLike, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """A built-in recipe by name, or a file, with `overrides` such as `{"train.seed": 1}` on top."""
    if isinstance(recipe, Recipe):
        if not overrides:
            return recipe
        table = recipe.values()
    else:
        table = {"name": Path(recipe).name.removesuffix(".toml"), **_merge_named({}, str(recipe), (), [])}
    changes: Table = {}
    for key, value in (overrides or {}).items():
        _check_dots(key, f"The override of {key[:40]}")
        for part in reversed(key.split(".")):
            value = {part: value}
        _check_depth(value, f"The override of {key[:40]}")
        changes = _merge(changes, value)
    return Recipe.parse(_extend(table, changes))


def parse_override(text: str) -> tuple[str, Any]:
    """`KEY=VALUE`, where the value is TOML, or else plain text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise InputError(f"--set takes KEY=VALUE, as in train.batch_size=24; got '{text}'.")
    _check_dots(value, f"The value of {key[:40]}")
    try:
        return key, tomllib.loads(f"value = {value.lower() if value in ('True', 'False') else value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
    except RecursionError:
        raise _too_deep(f"The value of {key[:40]}") from None


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def read_table(path: Path) -> Table:
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is over 1 MB, so it is no recipe.")
    try:
        _check_dots(text := path.read_text(encoding="utf-8-sig"), path)
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
    except RecursionError:
        raise _too_deep(path) from None
    _check_depth(table, path)
    if not table:
        raise InputError(f"{path} is empty. Begin it with a line such as: extends = 'custom_erm'")
    if isinstance(table.get("format"), int):
        check_format(path, table["format"], FORMAT)
    return table


def _check_dots(text: str, source: object) -> None:
    if any(line.count(".") > _MOST_DOTS for line in text.split("\n")):
        raise InputError(f"{source} has over {_MOST_DOTS} dots on one line, which no setting needs. Shorten it.")


def _check_depth(value: Any, source: object) -> None:
    """Merging and validation recurse, so this must not."""
    level = [value]
    for _ in range(_DEEPEST):
        nests = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [inner for nest in nests for inner in nest]
    if level:
        raise _too_deep(source)


def _too_deep(source: object) -> InputError:
    return InputError(f"{source} nests over {_DEEPEST} deep, which no setting does. Remove those tables or lists.")


def find_variants(name: str) -> Path:
    if path := _file(name, Path()) or catalogue.files_in("variants").get(name):
        return path
    raise InputError(f"There are no variants or file '{name}'. {suggest(name, catalogue.files_in('variants'))}")


def _file(name: str, beside: Path, skip: Path | None = None) -> Path | None:
    paths = (beside / Path(name).expanduser(), beside / f"{name}.toml")
    return next((path.resolve() for path in paths if path.is_file() and path.resolve() != skip), None)


def _merge_named(table: Table, name: str, descendants: tuple[Path, ...], read: list[Path]) -> Table:
    """The user's file of that name comes before a built-in recipe. `read` gathers every file, to bound the work."""
    child = descendants[-1] if descendants else None
    path = _file(name, child.parent if child else Path(), child)
    pieces = [path] if path else catalogue.pieces(name)
    if not pieces and (path := _file(name, catalogue.BUILTIN)):  # Such as parts/vdn.
        pieces = [path]
    if not pieces:
        raise InputError(f"There is no recipe or file '{name}'. {suggest(name, catalogue.common_names())}")
    for piece in pieces:
        table = _merge_file(table, piece, descendants, read) if isinstance(piece, Path) else _extend(table, piece)
    return table


def _merge_file(table: Table, path: Path, descendants: tuple[Path, ...], read: list[Path]) -> Table:
    if path in descendants:
        raise InputError(f"{path} extends itself, through {descendants[-1].name}. Remove one `extends`.")
    read.append(path)
    if len(read) > _MOST_FILES:
        raise InputError(f"{read[0]} extends over {_MOST_FILES} recipes, counting repeats. Merge some of them.")
    own = read_table(path)
    parents = own.pop("extends", [])
    for parent in parents if isinstance(parents, list) else [parents]:
        parent = str(parent) if _file(str(parent), path.parent, path) else upgraded_parent(str(parent))
        if isinstance(parent, str):
            table = _merge_named(table, parent, (*descendants, path), read)
        else:
            table = _extend(table, parent)
        table.pop("name", None)
    if isinstance(data := own.get("data"), dict) and isinstance(data.get("path"), str) and data["path"]:
        data["path"] = locate(data["path"], path.parent)
    return _extend(table, upgraded(own, path, table.get("method")))


def locate(data: str | Path, beside: Path = Path()) -> str:
    """An address for the data that holds from any working folder."""
    return str(data) if str(data).startswith("tfds:") else str((beside / Path(data).expanduser()).resolve())


def _extend(parent: Table, child: Table) -> Table:
    """Like `_merge`, but settings that belong to a replaced method, backbone or length do not linger."""
    parent = _merge({}, parent)
    method = _inherited_method(parent.get("method"), child.get("method"))
    if method != parent.get("method"):
        parent["method"] = method
        names = [_get(each, *keys, "name") for each in (method, child.get("method")) for keys in ((), ("base",))]
        roles = {
            role for name in METHOD_SETTINGS if name in names for role in METHOD_SETTINGS[name]().optimizer_roles()
        }
        if isinstance(auxiliary := _get(parent, "train", "auxiliary"), dict):
            parent["train"]["auxiliary"] = {role: table for role, table in auxiliary.items() if role in roles}
    if _get(child, "model", "backbone") not in (None, _get(parent, "model", "backbone")):
        parent["model"] = {}
    if _get(child, "train", "epochs") is not None and _get(parent, "train", "steps"):
        parent["train"]["steps"] = 0
    return _merge(parent, child)


def _inherited_method(old: Any, new: Any) -> Any:
    """What a new `[method]` table keeps of the old: all under the same name, its base if it wraps, or nothing."""
    if not isinstance(old, dict) or not isinstance(new, dict):
        return old
    name = str(new.get("name", old.get("name")))
    if name != str(old.get("name")):
        old = {"base": old} if name in METHOD_SETTINGS and "base" in METHOD_SETTINGS[name].model_fields else {}
    return {**old, "base": _inherited_method(old["base"], new.get("base"))} if "base" in old else old


def _merge(parent: Table, child: Table) -> Table:
    merged = dict(parent)
    for key, value in child.items():
        if isinstance(value, dict):
            value = _merge(parent[key] if isinstance(parent.get(key), dict) else {}, value)
        merged[key] = value
    return merged


def _get(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table
