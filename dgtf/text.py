"""Numbers and users' names, as text for terminals and documents."""

import re

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def markdown(text: object) -> str:
    return re.sub(r"[\\`*\[\]<>|&#~$]|\b_|_\b", r"\\\g<0>", " ".join(str(text).splitlines()))


def latex(text: object) -> str:
    escaped = re.sub(r"[\\~^&%$#_{}]", lambda match: _LATEX.get(match[0], f"\\{match[0]}"), str(text))
    symbols = re.sub(r"[<>|]", r"$\g<0>$", escaped).replace("±", r"$\pm$").replace("†", r"$\dagger$")
    return f"{{{symbols}}}" if symbols.startswith(("[", "*")) else symbols  # After `\\`, these would be options.
