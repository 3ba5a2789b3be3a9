"""The few kinds of chart that reports draw. Users' names are plain text in them, never mathematics."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

Series = Mapping[str, tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]]

_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
_MOST_LABELS = 30


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def _panels(count: int, size: tuple[float, float], columns: int = 3) -> tuple[Figure, list]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def _picture(figure: Figure) -> Image.Image:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return Image.open(buffer).convert("RGB")


def lines(panels: Mapping[str, Series], x_label: str) -> Image.Image:
    with _style():
        figure, axes = _panels(len(panels), (3.2, 2.3) if len(panels) > 1 else (6.4, 3.2))
        for plot, (title, series) in zip(axes, panels.items(), strict=True):
            drawn = [plot.plot(x, y, marker="o" if len(x) < 12 else "", markersize=3)[0] for x, y in series.values()]
            plot.set(title=title, xlabel=x_label)
            plot.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            if len(series) > 1:
                plot.legend(drawn, list(series), frameon=False)
        return _picture(figure)


def scatter(panels: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Image.Image:
    """Each panel is points in the plane, and a name for each that decides its colour."""
    with _style():
        figure, axes = _panels(len(panels), (4.8, 3.4), columns=2)
        for plot, (title, (points, names)) in zip(axes, panels.items(), strict=True):
            distinct = sorted(set(names))
            colours = matplotlib.colormaps["tab10" if len(distinct) <= 10 else "tab20"]
            drawn = [
                plot.scatter(*points[names == name].T, s=7, color=colours(n % colours.N))
                for n, name in enumerate(distinct)
            ]
            plot.set(title=title, xticks=[], yticks=[])
            if len(distinct) <= colours.N:
                plot.legend(drawn, distinct, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7)
        return _picture(figure)


def heatmap(shares: np.ndarray, rows: Sequence[str], columns: Sequence[str], x_label: str, y_label: str) -> Image.Image:
    """Shares from 0 to 1, written as percentages where there is room."""
    with _style():
        width, height = (min(2 + 0.45 * len(columns), 10), min(1.6 + 0.35 * len(rows), 10))
        figure, (plot,) = _panels(1, (width, height))
        plot.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        plot.set(xlabel=x_label, ylabel=y_label)
        if max(shares.shape) <= _MOST_LABELS:
            plot.set_xticks(range(len(columns)), [name[:24] for name in columns], rotation=45, ha="right")
            plot.set_yticks(range(len(rows)), [name[:24] for name in rows])
            for (row, column), share in np.ndenumerate(shares):
                if not np.isnan(share):
                    colour = "white" if share > 0.55 else "black"
                    plot.text(column, row, f"{100 * share:.0f}", ha="center", va="center", color=colour, fontsize=8)
        return _picture(figure)
