"""Telling segmentation masks from the images that they lie among."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dgtf.data.pixels.decoding import UnreadableImage, decode

_WORD = r"(?:masks?|seg|segmentations?|gt|ground[_ -]?truths?|labels?|annotations?)"
_MARK = re.compile(rf"[_ .-]{_WORD}(?:[_ -]?\d{{1,2}})?$|(?<![^/]){_WORD}[_ .-]")
_FOLDER = re.compile(rf"(?<![^/]){_WORD}/")
_PLAIN_FOLDER = re.compile(r"(?<![^/])(?:images?|imgs?)/")
_SAMPLED = 5


def masks_among(folder: Path, images: Sequence[str]) -> set[str]:
    """Those that are named as another image's mask, as `a_mask.png` or `masks/a.png` is, if such files look like masks.

    Names are not enough: `anna_mask.jpg` may be a photo.
    """
    if not re.search(_WORD, "\n".join(images).lower()):
        return set()
    stems = {name: _PLAIN_FOLDER.sub("", re.sub(r"\.\w{1,5}$", "", name.lower())) for name in images}
    owners = {name: _MARK.sub("", _FOLDER.sub("", stem)) for name, stem in stems.items()}
    unmarked = {stem for name, stem in stems.items() if owners[name] == stem}
    named = [name for name in images if owners[name] != stems[name] and owners[name] in unmarked]
    sample = named[:: max(1, len(named) // _SAMPLED)]
    return set(named) if 2 * sum(_is_flat(folder / name) for name in sample) > len(sample) else set()


def _is_flat(path: Path) -> bool:
    """Whether nearly every pixel is as its neighbour is, give or take JPEG's ripples."""
    try:
        pixels = decode(path).astype(np.int16)
    except UnreadableImage:
        return False
    return pixels.shape[1] > 1 and (np.abs(np.diff(pixels, axis=1)).max(axis=2) <= 1).mean() > 0.75
