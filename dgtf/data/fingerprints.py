"""Telling that two files hold the same picture, whatever their names and lossless formats."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from dgtf import progress
from dgtf.data.decoding import UnreadableImage, decode


def fingerprint(pixels: np.ndarray) -> str:
    """Of the image before any resizing. 64 bits, so that millions of images have no false twin."""
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:16]


def fingerprint_files(
    paths: Sequence[Path], of_pixels: Callable[[np.ndarray], str] = fingerprint
) -> list[str | UnreadableImage]:
    def of_file(path: Path) -> str | UnreadableImage:
        try:
            return of_pixels(decode(path))
        except UnreadableImage as error:
            return error

    found: list[str | UnreadableImage] = []
    with progress.task("Reading images", len(paths)) as advance, ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(paths), 256):
            found.extend(pool.map(of_file, paths[start : start + 256]))
            advance(len(found) - start)
    return found
