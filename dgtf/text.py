"""Numbers and users' names, as text for terminals and documents."""

import re

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def metric_name(metric: str) -> str:
    return metric.replace("_", " ")


def markdown(text: object) -> str:
    return re.sub(r"[\\`*\[\]<>|&#~$]|\b_|_\b", r"\\\g<0>", " ".join(str(text).splitlines()))


def latex(text: object) -> str:
    escaped = re.sub(r"[\\~^&%$#_{}]", lambda match: _LATEX.get(match[0], f"\\{match[0]}"), str(text))
    symbols = re.sub(r"[<>|]", r"$\g<0>$", escaped).replace("±", r"$\pm$").replace("†", r"$\dagger$")
    return f"{{{symbols}}}" if symbols.startswith(("[", "*")) else symbols  # After `\\`, these would be options.


def markdown_table(table: list[list[str]]) -> str:
    header, *rows = table
    return "".join(f"| {' | '.join(map(markdown, row))} |\n" for row in (header, ["---"] * len(header), *rows))


def latex_table(table: list[list[str]]) -> str:
    header, *rows = (" & ".join(map(latex, row)) + r" \\" for row in table)
    opening = r"\begin{tabular}{l" + "r" * (len(table[0]) - 1) + "}"
    return "\n".join([opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"
