"""The one decoder of training, evaluation and prediction."""

import io
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

MAX_PIXELS = 80_000_000
SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif")
SUFFIXES += (".heic", ".heif", ".avif", ".dcm")  # Not decoded, but better reported than passed over.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF")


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
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            is_plain = image.format in ("JPEG", "PNG") and image.mode in ("RGB", "L") and is_upright
            return _to_rgb(image if is_upright else ImageOps.exif_transpose(image)), is_plain
    except Image.DecompressionBombError:
        raise UnreadableImage(f"it has more than {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise UnreadableImage("it is not a JPEG, PNG, BMP, WebP, TIFF or GIF image") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from None


def _to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no agreed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits to 8.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))
