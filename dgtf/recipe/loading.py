"""From a name or a file, through `extends` and overrides, to a checked recipe."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dgtf.errors import InputError, suggest
from dgtf.files import check_format
from dgtf.methods.catalogue import METHOD_SETTINGS
from dgtf.recipe.schema import FORMAT, Recipe

Table = dict[str, Any]
RecipeLike = str | Path | Recipe

_HERE = Path(__file__).parent
_BUILTIN = _HERE / "builtin" if (_HERE / "builtin").is_dir() else _HERE.parents[1] / "recipes"
_LARGEST_FILE = 1_000_000
_DEEPEST = 50


def builtin_recipes(folder: str = "") -> dict[str, Path]:
    return {path.stem: path for path in sorted((_BUILTIN / folder).glob("*.toml"))}


def load_recipe(recipe: RecipeLike, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """A built-in recipe by name, or a file, with `overrides` such as `{"train.seed": 1}` on top."""
    if isinstance(recipe, Recipe):
        if not overrides:
            return recipe
        table = recipe.values()
    else:
        path = find_recipe(str(recipe), Path())
        table = {"name": path.stem, **_merge_files({}, path, ())}
    changes: Table = {}
    for key, value in (overrides or {}).items():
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
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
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


def find_recipe(name: str, beside: Path, skip: Path | None = None, builtin: str = "") -> Path:
    """The file `name`, or else the one of that name in the folder `builtin` of the built-in recipes."""
    for path in (beside / Path(name).expanduser(), beside / f"{name}.toml", _BUILTIN / builtin / f"{name}.toml"):
        if path.is_file() and path.resolve() != skip:
            return path.resolve()
    raise InputError(f"There is no recipe or file '{name}'. {suggest(name, builtin_recipes(builtin))}")


def _merge_files(table: Table, path: Path, descendants: tuple[Path, ...]) -> Table:
    if path in descendants:
        raise InputError(f"{path} extends itself, through {descendants[-1].name}. Remove one `extends`.")
    if len(descendants) > _DEEPEST:
        raise InputError(f"{descendants[0]} extends a chain of over {_DEEPEST} recipes. Merge some of them.")
    own = read_table(path)
    parents = own.pop("extends", [])
    for parent in parents if isinstance(parents, list) else [parents]:
        table = _merge_files(table, find_recipe(str(parent), path.parent, skip=path), (*descendants, path))
        table.pop("name", None)
    if isinstance(data := own.get("data"), dict) and isinstance(data.get("path"), str) and data["path"]:
        data["path"] = locate(data["path"], path.parent)
    return _extend(table, own)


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
