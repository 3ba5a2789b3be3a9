"""TIFF, whose channels may be bands or pages, of any depth, in any colour space."""

from dataclasses import replace
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from dgtf.data.pixels.formats.common import read_common
from dgtf.data.pixels.formats.picture import FLOATING, Picture, check_size, high_byte

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_PILLOW_MODES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}
_MOST_PAGES, _MOST_BANDS = 1000, 16


def read_tiff(file: BinaryIO) -> Picture:
    with tifffile.TiffFile(file, offset=0) as tiff:
        first, *others = _pages(tiff)
        is_grey = first.photometric in _GREY
        if others and not (is_grey and first.samplesperpixel == 1 and len(others) < 3):
            count = f"{len(others) + 1}{' or more' if len(others) + 1 == _MOST_PAGES else ''}"
            raise ValueError(f"it has {count} pages, and only two or three grey ones can be channels; save one page")
        has_bands = first.samplesperpixel > (1 if is_grey else 3) and (is_grey or first.photometric == PHOTOMETRIC.RGB)
        if first.dtype.itemsize == 1 and first.dtype.kind != "i" and not others and not has_bands:
            return read_common(file, "TIFF")
        picture = _interpreted(np.concatenate([_samples(page) for page in (first, *others)], axis=2), first)
        remark = "are TIFF files of several pages, which are read as red, green and blue" if others else picture.remark
        return replace(picture, orientation=first.tags.valueof("Orientation", 1), remark=remark)


def read_tiff_as_released(file: BinaryIO) -> Picture:
    """For models of dgtf 0.2 and earlier: the first page, never inverted, with any unmarked fourth band as alpha."""
    with tifffile.TiffFile(file, offset=0) as tiff:
        page = _pages(tiff)[0]
        if page.dtype.itemsize == 1 or page.photometric != PHOTOMETRIC.RGB:
            return read_common(file, "TIFF")
        samples = _samples(page)
        alpha = None if EXTRASAMPLE.UNSPECIFIED in page.extrasamples else high_byte(samples[..., 3:4])
        return Picture(
            samples[..., :3], alpha if alpha is not None and alpha.size else None, page.tags.valueof("Orientation", 1)
        )


def _pages(tiff: tifffile.TiffFile) -> list[Any]:
    """Without thumbnails, masks and a pyramid's smaller levels."""
    pages = [page.aspage() for page in islice(tiff.pages, _MOST_PAGES)]
    pages = [page for page in pages if not page.is_reduced and not page.is_mask] or pages
    if not pages or pages[0].dtype is None:
        raise ValueError("its TIFF header is damaged")
    return [page for page in pages if page.shape == pages[0].shape]


def _samples(page: Any) -> np.ndarray:
    check_size(page.imagewidth * page.imagelength * page.imagedepth * -(-page.samplesperpixel // _MOST_BANDS))
    if page.dtype.kind not in "ui":
        raise ValueError(FLOATING)
    if page.imagedepth > 1:
        raise ValueError(f"it is a volume of {page.imagedepth} slices; save one slice")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)


def _interpreted(samples: np.ndarray, page: Any) -> Picture:
    if page.photometric in (*_GREY, PHOTOMETRIC.RGB):
        return _of_bands(samples, page)
    if page.photometric == PHOTOMETRIC.PALETTE:
        return Picture(high_byte(page.colormap).T[samples[..., 0]])
    if mode := _PILLOW_MODES.get(page.photometric):
        channels = high_byte(samples[..., : Image.getmodebands(mode)])
        image = Image.frombytes(mode, (page.imagewidth, page.imagelength), channels.tobytes())
        return Picture(np.asarray(image.convert("RGB")))
    raise ValueError(f"its colour space is {getattr(page.photometric, 'name', page.photometric)}; save it as RGB")


def _of_bands(samples: np.ndarray, page: Any) -> Picture:
    alpha, extra = None, page.extrasamples[-1] if page.extrasamples else None
    if extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA):
        # GDAL and tifffile mark any fourth band as alpha. Real alpha is opaque somewhere.
        opaque = samples[..., -1:] == np.iinfo(samples.dtype).max
        if opaque.mean() > 0.01 or (opaque | (samples[..., -1:] == 0)).mean() > 0.5:
            samples, alpha = samples[..., :-1], high_byte(samples[..., -1:])
    if alpha is not None and extra == EXTRASAMPLE.ASSOCALPHA:
        straight = samples * np.float32(255) / np.maximum(alpha, 1)
        samples = straight.clip(0, np.iinfo(samples.dtype).max).astype(samples.dtype)
    remark = "have bands beyond the first three that are not alpha, and are left out" if samples.shape[2] > 3 else ""
    samples = np.pad(samples, [(0, 0), (0, 0), (0, 1)]) if samples.shape[2] == 2 else samples[..., :3]
    return Picture(samples, alpha, is_negative=page.photometric == PHOTOMETRIC.MINISWHITE, remark=remark)
