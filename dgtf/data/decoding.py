"""The one decoder of training, evaluation and prediction."""

import io
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, PngImagePlugin

from dgtf.data.bit_depth import is_deep, to_eight_bits
from dgtf.data.open_ended import completed

DECODER_VERSION = 2  # Raise it when a file would decode differently, so that the cache forgets its old pixels.
MAX_PIXELS = 80_000_000
SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif")
SUFFIXES += (".ppm", ".pgm", ".pbm", ".pnm")
SUFFIXES += (".heic", ".heif", ".avif", ".dcm")  # Not decoded, but better reported than passed over.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
_PLAIN_METADATA_BYTES = 1_000_000  # The served model's libpng has limits of its own.

# Pillow refuses a PNG whose profile or comment is over 1 MB. Its limit on all of them together, 64 MB, is enough.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


class UnreadableImage(Exception):
    """The message says why, and leaves the path to the caller."""


def decode(path: Path) -> np.ndarray:
    """Upright 8-bit RGB. Transparent parts become white."""
    return _decode(path)[0]


def servable_bytes(path: Path) -> bytes:
    """The file as it is if a served model would decode it as `decode` does, or else a PNG of its pixels."""
    pixels, is_plain = _decode(path)
    return path.read_bytes() if is_plain else encode(pixels)


def encode(pixels: np.ndarray, image_format: str = "PNG") -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format)
    return buffer.getvalue()


def _decode(path: Path) -> tuple[np.ndarray, bool]:
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles one that is rotated.
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            loaded = _load(image, path)
            is_upright = loaded.getexif().get(ExifTags.Base.Orientation, 1) == 1
            metadata = sum(len(value) for value in image.info.values() if isinstance(value, str | bytes))
            is_plain = loaded is image and image.format in ("JPEG", "PNG") and image.mode in ("RGB", "L")
            is_plain = is_plain and is_upright and metadata <= _PLAIN_METADATA_BYTES
            return _to_rgb(loaded if is_upright else ImageOps.exif_transpose(loaded)), is_plain
    except Image.DecompressionBombError:
        raise UnreadableImage(f"it has more than {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise UnreadableImage("it is not a JPEG, PNG, BMP, WebP, TIFF or GIF image") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from None


def _load(image: ImageFile.ImageFile, path: Path) -> Image.Image:
    if is_deep(image):
        return to_eight_bits(image, path)
    try:
        image.load()
    except OSError:
        if image.format != "JPEG":
            raise
        return completed(path.read_bytes())
    return image


def _to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no agreed range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))
