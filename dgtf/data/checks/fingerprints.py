"""What is kept of a picture to know it again, and to find those that may be copies of it."""

import base64
import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import imagehash
import numpy as np
from PIL import Image

from dgtf import files, progress
from dgtf.data.pixels.decoding import UnreadableImage, decode, memory_for
from dgtf.settings.scale import Scale

LIKENESS = np.dtype([("hash", "<u8"), ("size", "<u4", 2), ("thumbnail", "u1", 64)])
Found = TypeVar("Found")


class Print(NamedTuple):
    """Of the image before any resizing. `split.json` stores both, so neither may change.

    Attributes:
        fingerprint: Of its exact pixels. 64 bits, so that millions of images have no false twin.
        likeness: A `LIKENESS` in base 64: its perceptual hash, its size, and 8 by 8 grey levels. Empty if unknown.
    """

    fingerprint: str
    likeness: str = ""


def print_of(pixels: np.ndarray) -> Print:
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(pixels.data)
    step = max(1, min(pixels.shape[:2]) // 1024)
    small = Image.fromarray(pixels[::step, ::step]).convert("L").resize((32, 32), Image.Resampling.BILINEAR)
    bits = np.packbits(imagehash.phash(small).hash).tobytes()
    likeness = bits + np.array(pixels.shape[:2], "<u4").tobytes() + small.reduce(4).tobytes()
    return Print(digest.hexdigest()[:16], base64.b64encode(likeness).decode())


def likenesses(prints: Sequence[Print]) -> np.ndarray:
    return np.frombuffer(b"".join(base64.b64decode(each.likeness) for each in prints), LIKENESS)


def read_prints(paths: Sequence[Path], scale: Scale) -> list[Print | UnreadableImage]:
    return for_each_file(paths, lambda path: _read_print(path, files.stamp(path), scale))


def for_each_file(paths: Sequence[Path], read: Callable[[Path], Found]) -> list[Found | UnreadableImage]:
    def of_file(path: Path) -> Found | UnreadableImage:
        try:
            return read(path)
        except UnreadableImage as error:
            return error

    found: list[Found | UnreadableImage] = []
    with progress.task("Reading images", len(paths)) as advance, ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(paths), 256):
            found.extend(pool.map(of_file, paths[start : start + 256]))
            advance(len(found) - start)
    return found


@lru_cache(maxsize=100_000)  # A command asks what the model has seen, and then which images repeat.
def _read_print(path: Path, stamp: object, scale: Scale) -> Print:
    with memory_for(path):
        return print_of(decode(path, scale))
