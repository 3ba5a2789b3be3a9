"""Finding the scale of a run's deep images, and whether other images fit it."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from dgtf.data.index import Index
from dgtf.data.pixels.decoding import UnreadableImage, memory_for, read_picture
from dgtf.data.pixels.formats.picture import Picture, span_of
from dgtf.data.pixels.formats.signatures import first_bytes, may_be_deep
from dgtf.data.places import evenly_spaced
from dgtf.findings import Finding
from dgtf.settings.scale import ANY_DEPTH, DEPTHS, Scale, Span

_SAMPLED, _CHECKED = 200, 64  # Images of a domain.
_NO_DATA = -(2**15)  # Scanners and maps pad with it.
_NARROW = 16  # A span is cut down to the values, if they cover less than one part in so many.
_APART = 8  # Two sensors get a span each, if one would have less than one part in so many of a shared one.
_DIMMER, _CLIPPED = 3, 0.1
Found = TypeVar("Found")


class _Look(NamedTuple):
    extremes: Span
    span: Span
    clipped: float


def find_scale(sources: Index) -> Scale:
    """From a sample of each domain. Neither hot pixels nor a few saturated images move it."""
    sampled = (_deep_ones(sources[sources.domains == name].files) for name in sources.domain_names)
    ranges = [_range(found) for found in sampled if found]
    sensors: list[list[Span]] = []
    for own in sorted(ranges, key=lambda own: -_width(_span(own))):
        if shared := next((each for each in sensors if _can_share([*each, own])), None):
            shared.append(own)
        else:
            sensors.append([own])
    if not sensors:
        return ANY_DEPTH
    spans = [_span(_union(each)) for each in sensors]
    fill = min(max(map(_width, each)) / _width(span) for each, span in zip(sensors, spans, strict=True))
    return Scale(tuple(sorted(spans, key=_width)), fill=round(fill, 4) or 1e-4)


def misfit_findings(paths: Sequence[Path], scale: Scale, name: str = "") -> list[Finding]:
    """What a sample of one site's images would lose in being read with `scale`."""

    def look(picture: Picture) -> tuple[str, _Look | None]:
        if not picture.is_deep:
            return picture.remark, None
        samples, (black, white) = picture.samples, span_of(picture.samples, scale)
        clipped = ((samples >= white) | ((samples < black) & (samples != _NO_DATA))).mean()
        return picture.remark, _Look(_extremes(samples), (black, white), clipped)

    seen, where = _sample(paths, _CHECKED, look), f" in {name}" if name else ""
    found = [Finding("bands", f"Some images{where} {remark}.") for remark in sorted({each for each, _ in seen} - {""})]
    if problem := _problem([each for _, each in seen if each], scale):
        found.append(Finding("range", f"The images{where} that have more than 8 bits {problem}"))
    return found


def misfits_by_domain(rows: Index, scale: Scale) -> Iterator[Finding]:
    for name in rows.domain_names:
        yield from misfit_findings(rows[rows.domains == name].files, scale, name)


def _problem(looks: list[_Look], scale: Scale) -> str:
    if not looks:
        return ""
    if not scale.fill:
        return (
            "are each scaled by their own range, since the model has no scale for them. "
            "If their brightness matters, train with such images among the sources."
        )
    low, high = _range([each.extremes for each in looks])
    black, white = max((each.span for each in looks), key=_width)
    clipped = np.mean([each.clipped for each in looks])
    if clipped > _CLIPPED and (high >= white or high - black < (black - low) * _DIMMER):
        effect = f"{clipped:.0%} of their pixels are cut off"
    elif (high - low) / (white - black) < scale.fill / _DIMMER:
        effect = f"they get only {max(1, round(256 * (high - low) / (white - black)))} grey levels"
    else:
        return ""
    return (
        f"do not fit the model's range. Their values run from {low} to {high - 1}, and it reads {black} as black and "
        f"{white - 1} as white, so {effect}. The cause may be another bit depth, gain or offset. "
        "Save them with the range of its sources, or train with some of them."
    )


def _deep_ones(paths: Sequence[Path]) -> list[Span]:
    found = _sample(paths, _SAMPLED, lambda picture: _extremes(picture.samples) if picture.is_deep else None)
    return [each for each in found if each]


def _sample(paths: Sequence[Path], count: int, measure: Callable[[Picture], Found]) -> list[Found]:
    """Measures those among `count` evenly spaced files that can be more than 8-bit RGB."""

    def of_file(path: Path) -> list[Found]:
        try:
            if not may_be_deep(first_bytes(path)):
                return []
            with memory_for(path):
                return [measure(read_picture(path))]
        except (UnreadableImage, OSError, ValueError):  # Whoever reads them all reports it.
            return []

    places = evenly_spaced(len(paths), count)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [each for found in pool.map(of_file, (paths[place] for place in places)) for each in found]


def _extremes(samples: np.ndarray) -> Span:
    """Of the values that fill a 2 by 2 block somewhere. A hot or dead pixel, row or column does not."""
    rows, columns = (max(1, length - 1) for length in samples.shape[:2])
    step = max(1, round((rows * columns) ** 0.5 / 512))
    corners = np.stack([samples[y, x][::step, ::step] for y in _both(rows) for x in _both(columns)])
    lows, highs = corners.max(axis=0), corners.min(axis=0)
    lows = lows[lows != _NO_DATA] if (lows != _NO_DATA).any() else lows
    low, high = int(np.quantile(lows, 0.001, method="higher")), int(np.quantile(highs, 0.999, method="lower"))
    return min(low, high), max(low, high) + 1


def _both(length: int) -> tuple[slice, slice]:
    return slice(length), slice(-length, None)


def _range(extremes: list[Span]) -> Span:
    lows, highs = zip(*extremes, strict=True)
    return int(np.quantile(lows, 0.02, method="higher")), int(np.quantile(highs, 0.98, method="lower"))


def _span(values: Span) -> Span:
    """A whole bit depth where the values make use of one, so that they come out as an 8-bit export of them would."""
    low, high = values
    white = next((2**depth for depth in DEPTHS if high <= 2**depth), None)
    if low >= 0 and white and (white == 256 or _NARROW * (high - low) >= white):
        return 0, white
    margin = (high - low) // 4 + 1
    return low - margin, high + margin


def _can_share(ranges: list[Span]) -> bool:
    return _APART * min(_width(_span(each)) for each in ranges) > _width(_span(_union(ranges)))


def _union(ranges: list[Span]) -> Span:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _width(span: Span) -> int:
    return span[1] - span[0]
