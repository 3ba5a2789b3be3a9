"""The formats that Pillow opens: JPEG, PNG, HEIC and the like."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from dgtf.data.pixels.formats.picture import FLOATING, MAX_PIXELS, Picture, check_size
from dgtf.data.pixels.open_ended import completed

_PLAIN_METADATA_BYTES = 1_000_000  # The served model's libpng has limits of its own.

# Pillow refuses a PNG whose profile or comment is over 1 MB. Its limit on all of them together, 64 MB, is enough.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)

# glibc keeps each thread's freed blocks of up to 32 MB. In Pillow's blocks of 16 MB, that is a whole photograph.
Image.core.set_block_size(max(Image.core.get_block_size(), 2**27))


def read_common(file: BinaryIO, image_format: str) -> Picture:
    """`image_format` is Pillow's name for it."""
    with _opened(file, image_format) as image:
        check_size(image.width * image.height)
        return _deep(image, file) or _shallow(image, file)


def pixels_in(file: BinaryIO, image_format: str) -> int:
    with _opened(file, image_format) as image:
        return image.width * image.height


@contextmanager
def _opened(file: BinaryIO, image_format: str) -> Iterator[ImageFile.ImageFile]:
    if image_format == "HEIF":
        _register_heif()
    try:
        # Given a name in place of a file, Pillow would scramble an uncompressed TIFF that is rotated.
        with Image.open(file, formats=[image_format]) as image:
            yield image
    except Image.DecompressionBombError:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise ValueError(f"its {image_format} header is damaged") from None


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _deep(image: ImageFile.ImageFile, file: BinaryIO) -> Picture | None:
    """Pillow has no 16-bit colour: it would keep only the high bytes."""
    layout = image.tile[0].args if image.tile else None
    if image.format == "PNG" and ";16" in str(layout):
        from imagecodecs import png_decode

        samples = png_decode(_content(file))
    elif image.format == "JPEG2000" and image.mode in ("L", "LA", "I;16", "RGB", "RGBA"):
        from imagecodecs import jpeg2k_decode

        samples = jpeg2k_decode(_content(file))
    elif image.format == "PPM" and layout == ("RGB", 65535):
        shape = image.height, image.width, 3
        samples = np.frombuffer(_content(file), ">u2", np.prod(shape), image.tile[0].offset).reshape(shape)
    else:
        return None
    return Picture.of_channels(samples, _orientation(image))


def _shallow(image: ImageFile.ImageFile, file: BinaryIO) -> Picture:
    loaded: Image.Image = image
    try:
        image.load()
    except OSError:
        if image.format != "JPEG":
            raise
        loaded = completed(_content(file))
    picture = picture_of(loaded)
    metadata = sum(len(value) for value in image.info.values() if isinstance(value, str | bytes))
    is_plain = loaded is image and image.format in ("JPEG", "PNG") and image.mode in ("RGB", "L")
    return replace(picture, is_plain=is_plain and picture.orientation == 1 and metadata <= _PLAIN_METADATA_BYTES)


def picture_of(image: Image.Image) -> Picture:
    if image.mode == "F":
        raise ValueError(FLOATING)
    samples = np.atleast_3d(np.asarray(image)) if image.mode.startswith("I") else _rgb(image)
    return Picture(samples, None, _orientation(image))


def _content(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def _rgb(image: Image.Image) -> np.ndarray:
    """In strips, since each of Pillow's conversions is one more copy."""
    pixels, rows = np.empty((image.height, image.width, 3), np.uint8), max(1, 2**20 // image.width)
    for top in range(0, image.height, rows):
        strip = image if rows >= image.height else image.crop((0, top, image.width, min(top + rows, image.height)))
        if strip.has_transparency_data:
            strip = Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip.convert("RGBA"))
        pixels[top : top + rows] = np.asarray(strip if strip.mode == "RGB" else strip.convert("RGB"))
    return pixels


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)
