"""The built-in recipes: a few files, and the rule that makes `<data>_<method>` of them."""

from pathlib import Path
from typing import Any

from dgtf.methods.catalogue import METHOD_SETTINGS

Piece = Path | dict[str, Any]

_HERE = Path(__file__).parent
BUILTIN = _HERE / "builtin" if (_HERE / "builtin").is_dir() else _HERE.parents[1] / "recipes"
STARTERS = ("quickstart", "custom_probe", "custom_best_cpu", "custom_best", "pacs_vdn", "pacs_auglearn")
_MOST_WORDS = 12


def files_in(folder: str = "") -> dict[str, Path]:
    return {path.stem: path for path in sorted((BUILTIN / folder).glob("*.toml"))}


def data_sets() -> list[str]:
    return [name.removesuffix("_erm") for name in files_in() if name.endswith("_erm")]


def additions() -> dict[str, Piece]:
    """What may follow a data set's name. A method that has no part is taken with its defaults."""
    return {**{name: {"method": {"name": name}} for name in METHOD_SETTINGS}, **files_in("parts")}


def others() -> list[str]:
    """The files that neither the rule nor the starters lead to."""
    ruled = {f"{data}_{word}" for data in data_sets() for word in additions()}
    return [name for name in files_in() if name not in ruled and name not in STARTERS]


def common_names() -> list[str]:
    """For suggestions. The rule makes more."""
    return [*files_in(), *(f"{data}_{word}" for data in data_sets() for word in additions())]


def pieces(name: str) -> list[Piece]:
    """What a built-in recipe is made of, in order. Empty if there is none of that name.

    The longest start of the name that has a file is the base, and the other words are added to it.
    A last word may choose among a data set's bases: `pacs_vdn_cpu` is `pacs_erm_cpu` with VDN.
    """
    files, words = files_in(), name.split("_")
    if name in files:
        return [files[name]]
    for count in range(len(words) - 1, 0, -1) if len(words) <= _MOST_WORDS else ():
        start, rest = "_".join(words[:count]), words[count:]
        for base, added in ((f"{start}_erm_{rest[-1]}", rest[:-1]), (start, rest), (f"{start}_erm", rest)):
            if base in files and (found := _added(added)) and _has_one_method(words):
                return [files[base], *found]
    return []


def summary(name: str) -> str:
    """The first line of each of its files."""
    paths = [piece for piece in pieces(name) or [additions()[name]] if isinstance(piece, Path)]
    return paths[-1].read_text("utf-8").partition("\n")[0].removeprefix("# ") if paths else ""


def _added(words: list[str]) -> list[Piece]:
    known = additions()
    for count in range(len(words), 0, -1):  # A method's name may have several words.
        if (name := "_".join(words[:count])) in known and ((rest := _added(words[count:])) or count == len(words)):
            return [known[name], *rest]
    return []


def _has_one_method(words: list[str]) -> bool:
    """A second would silently replace the first, unless it wraps it."""
    methods = [word for word in words if word in METHOD_SETTINGS]
    methods = methods[1:] if methods[:1] == ["erm"] else methods
    return all("base" in METHOD_SETTINGS[name].model_fields for name in methods[1:])
