"""What a file holds, and the 8-bit RGB that a model is shown of it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from dgtf.settings.scale import Scale, Span

MAX_PIXELS = 80_000_000
FLOATING = "floating-point pixels have no agreed range; save it with 8 or 16 bits"
_ROWS_AT_ONCE = 256  # Wide arithmetic on a whole large image would take gigabytes.
# For each EXIF orientation: whether to swap the axes, and then the step down the rows and along the columns.
_TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}


@dataclass(frozen=True)
class Picture:
    """An image's samples as they are stored.

    Attributes:
        samples: By row, column and one or three channels. Unless they are uint8, they need a scale.
        alpha: uint8, by row, column and one channel.
        orientation: EXIF's number.
        is_negative: Whether the lowest value is white.
        is_plain: Whether a served model would decode the file to the same pixels.
        remark: What a user should know of how the file was read, to follow "Some images".
    """

    samples: np.ndarray
    alpha: np.ndarray | None = None
    orientation: int = 1
    is_negative: bool = False
    is_plain: bool = False
    remark: str = ""

    @classmethod
    def of_channels(cls, samples: np.ndarray, orientation: int = 1) -> Self:
        """Grey or RGB, with or without alpha."""
        samples = np.atleast_3d(samples)
        if samples.shape[2] in (2, 4):
            return cls(samples[..., :-1], high_byte(samples[..., -1:]), orientation)
        return cls(samples, None, orientation)

    @property
    def is_deep(self) -> bool:
        return self.samples.dtype != np.uint8

    def shown(self, scale: Scale) -> np.ndarray:
        """Upright 8-bit RGB. Transparent parts become white."""
        pixels = self.samples
        if self.is_deep or self.is_negative or self.alpha is not None:
            span = span_of(self.samples, scale) if self.is_deep else (0, 256)
            starts = range(0, len(pixels), _ROWS_AT_ONCE)
            pixels = np.concatenate([self._eight_bits(slice(at, at + _ROWS_AT_ONCE), span) for at in starts])
        swaps, down, along = _TURNS.get(self.orientation, (0, 1, 1))
        pixels = (pixels.swapaxes(0, 1) if swaps else pixels)[::down, ::along]
        return np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2))

    def _eight_bits(self, rows: slice, span: Span) -> np.ndarray:
        black, white = span
        levels = ((self.samples[rows].astype(np.int64) - black) * 256 // (white - black)).clip(0, 255)
        levels = 255 - levels if self.is_negative else levels
        if self.alpha is not None:
            levels = np.rint(255 - (255 - levels) * self.alpha[rows] / 255)
        return levels.astype(np.uint8)


def span_of(samples: np.ndarray, scale: Scale) -> Span:
    """`dgtf.data.pixels.resizing.eight_bits` makes the same choice in a graph."""
    if len(scale.spans) == 1:
        return scale.spans[0]
    lowest, highest = samples.min(axis=2), samples.max(axis=2)
    floor, allowed = min(black for black, _ in scale.spans), math.ceil(scale.outliers * lowest.size)
    for black, white in scale.spans:
        if np.count_nonzero((highest >= white) | ((lowest < black) & (black > floor))) <= allowed:
            return black, white
    return scale.spans[-1]


def check_size(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")


def high_byte(samples: np.ndarray) -> np.ndarray:
    """For channels that always span their type, such as alpha."""
    return (samples >> (8 * samples.itemsize - 8)).astype(np.uint8)
