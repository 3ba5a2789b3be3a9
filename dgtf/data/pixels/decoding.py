"""The one decoder of training, evaluation and prediction."""

import io
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from PIL import Image

from dgtf.data.pixels.formats.common import picture_of, pixels_in, read_common
from dgtf.data.pixels.formats.picture import Picture
from dgtf.data.pixels.formats.signatures import NAMES, START, format_of
from dgtf.settings.scale import ANY_DEPTH, BY_BRIGHTEST, Scale

DECODER_VERSION = 3  # Raise it when a file would decode differently, so that the cache forgets its old pixels.
Source = Path | bytes | np.ndarray | Image.Image  # A file, its content, or an image that is decoded already.

# How many images of up to so many pixels may be in memory at once, however many threads read.
_TURNS: list[tuple[float, AbstractContextManager]] = [
    (2_000_000, nullcontext()),
    (16_000_000, threading.Semaphore(3)),
    (np.inf, threading.Semaphore(1)),
]


class UnreadableImage(Exception):
    """The message says why, and leaves the path to the caller."""


def decode(source: Source, scale: Scale = ANY_DEPTH) -> np.ndarray:
    """Upright 8-bit RGB. Transparent parts become white."""
    return read_picture(source, scale).shown(scale)


def servable_bytes(
    source: Source, scale: Scale = ANY_DEPTH, fit: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> bytes:
    """The file as it is if a served model would decode it as `decode` does, or else a PNG of its pixels after `fit`."""
    with memory_for(source):
        picture = read_picture(source, scale)
        if picture.is_plain:
            return source.read_bytes() if isinstance(source, Path) else cast(bytes, source)
        return encode(fit(picture.shown(scale)))


def encode(pixels: np.ndarray, image_format: str = "PNG") -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format)
    return buffer.getvalue()


@contextmanager
def memory_for(source: Source) -> Iterator[None]:
    """Threads hold a file's full pixels only inside this, so that large ones take turns."""
    pixels = 0
    if isinstance(source, Path | bytes):
        with suppress(Exception), _opened(source) as (file, image_format):  # Decoding will say what is wrong.
            pixels = file.seek(0, io.SEEK_END)  # For DICOM, and any TIFF that Pillow cannot open.
            pixels = pixels_in(file, image_format)
    with next(turn for most, turn in _TURNS if pixels <= most):
        yield


def read_picture(source: Source, scale: Scale = ANY_DEPTH) -> Picture:
    try:
        if isinstance(source, Image.Image):
            return picture_of(source)
        if isinstance(source, np.ndarray):
            return _of_array(source)
        with _opened(source) as (file, image_format):
            return _of_file(file, image_format, scale)
    except Exception as error:  # The decoders raise many kinds.
        raise UnreadableImage(getattr(error, "strerror", None) or " ".join(str(error).split())) from None


@contextmanager
def _opened(source: Path | bytes) -> Iterator[tuple[BinaryIO, str]]:
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        if not (image_format := format_of(file.read(START))):
            raise ValueError(f"it is not a {NAMES} image")
        file.seek(0)
        yield file, image_format


def _of_file(file: BinaryIO, image_format: str, scale: Scale) -> Picture:
    if image_format == "DICOM":
        from dgtf.data.pixels.formats.dicom import read_dicom

        return read_dicom(file)
    if image_format == "TIFF":
        from dgtf.data.pixels.formats.tiff import read_tiff, read_tiff_as_released

        return read_tiff_as_released(file) if scale == BY_BRIGHTEST else read_tiff(file)
    return read_common(file, image_format)


def _of_array(samples: np.ndarray) -> Picture:
    if samples.dtype not in (np.uint8, np.uint16, np.int16):
        raise ValueError(f"its values are {samples.dtype}, which has no agreed range; give uint8, uint16 or int16")
    if samples.ndim not in (2, 3) or not samples.size or np.atleast_3d(samples).shape[2] > 4:
        raise ValueError(f"its shape is {samples.shape}, and not height, width and up to four channels")
    return Picture.of_channels(samples)
