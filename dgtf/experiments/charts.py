"""The few kinds of chart that reports draw. Users' names are plain text in them, never mathematics."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator
from PIL import Image

Series = Mapping[str, tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]]

SCALE = 2  # Pixels of a chart for each pixel of a page, so that it is sharp on any screen.
_COLOURS = ["#1f5fa8", "#d9730d", "#2e8b6a", "#b03a5b", "#7655b5", "#8a6d3b", "#5a6575", "#1aa3b8"]
_STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a94a3",
    "axes.prop_cycle": cycler(color=_COLOURS),
}
_MOST_LABELS = 30


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def _panels(count: int, size: tuple[float, float], columns: int = 3) -> tuple[Figure, list]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((size[0] * columns, size[1] * rows), 100 * SCALE, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def _picture(figure: Figure) -> Image.Image:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def lines(panels: Mapping[str, Series], x_label: str, size: tuple[float, float] | None = None) -> Image.Image:
    """`size` is each panel's, in inches."""
    with _style():
        figure, axes = _panels(len(panels), size or ((3.2, 2.3) if len(panels) > 1 else (6.4, 3.2)))
        for plot, (title, series) in zip(axes, panels.items(), strict=True):
            drawn = [plot.plot(x, y, marker="o" if len(x) < 12 else "", markersize=3)[0] for x, y in series.values()]
            plot.set(title=title, xlabel=x_label)
            plot.grid(axis="y", color="#e6eaf0")
            plot.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            if len(series) > 1:
                figure.legend(drawn, list(series), frameon=False, loc="outside lower center", ncols=2)
        return _picture(figure)


def heat_over(image: np.ndarray, heat: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """An image in grey at `size` (width, height), lit where a coarse map from 0 to 1 is high."""
    grey = np.asarray(Image.fromarray(image).convert("L").resize(size), float)[..., None]
    fine = np.asarray(Image.fromarray(heat.astype(np.float32)).resize(size, Image.Resampling.BICUBIC)).clip(0, 1)
    colours = 255 * matplotlib.colormaps["inferno"](fine)[..., :3]
    # Shading the colours by the image, rather than mixing the two, keeps its edges plain to see.
    return Image.fromarray((0.2 * grey + colours * (0.3 + 0.5 * grey / 255)).astype(np.uint8))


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
