"""Images of 16 bits a sample, whose values often fill only 10, 12 or 14 of them."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

# Few files say how many bits they use, so an image's depth is the least of these that holds its brightest value.
DEPTHS = (8, 10, 12, 14, 16)


def is_deep(image: ImageFile.ImageFile) -> bool:
    """Ask before the image is loaded."""
    return image.mode.startswith("I") or (image.mode in ("RGB", "RGBA") and bool(_deep_layout(image)))


def to_eight_bits(image: ImageFile.ImageFile, path: Path) -> Image.Image:
    """Pillow's own conversion clips deep grey, and keeps only the high byte of deep colour."""
    samples = np.atleast_3d(np.asarray(image).clip(0, 65535) if image.mode.startswith("I") else _colour(image, path))
    colour, alpha = samples[..., :3], samples[..., 3:] >> 8
    if "transparency" in image.info:
        alpha = 255 * (colour != image.info["transparency"]).any(axis=2, keepdims=True)
    depth = next(depth for depth in DEPTHS if int(colour.max()) < 2**depth)
    rgb = np.broadcast_to(colour >> (depth - 8), (*colour.shape[:2], 3))
    shallow = Image.fromarray(np.concatenate([rgb, alpha], axis=2, dtype=np.uint8, casting="unsafe"))
    shallow.info["exif"] = image.getexif().tobytes()
    return shallow


def _deep_layout(image: ImageFile.ImageFile) -> str:
    """Pillow's name for how 16-bit samples lie in the file, such as `RGB;16B`. Empty for other files."""
    arguments = image.tile[0].args if image.tile else None
    if image.tile and image.tile[0].codec_name == "ppm":
        return "RGB;16B" if arguments == ("RGB", 65535) else ""
    layout = str(arguments[0] if isinstance(arguments, tuple) else arguments)
    return layout if re.fullmatch(r"(RGB[AX]?|LA);16[BLN]", layout) else ""


def _colour(image: ImageFile.ImageFile, path: Path) -> np.ndarray:
    """Pillow has no 16-bit colour. Told that the bytes are in the other order, it gives the low ones."""
    layout = _deep_layout(image)
    if layout == "LA;16B":  # Grey and alpha: four bytes, as RGBA has.
        return np.ascontiguousarray(_read_as(image, "RGBA")).view(">u2")[..., [0, 0, 0, 1]]
    swapped = layout[:-1] + ("L" if layout.endswith("B") else "B")
    with path.open("rb") as file, Image.open(file, formats=[str(image.format)]) as again:
        return _read_as(image, layout).astype(np.uint16) << 8 | _read_as(again, swapped)


def _read_as(image: ImageFile.ImageFile, layout: str) -> np.ndarray:
    for at, tile in enumerate(image.tile):
        if tile.codec_name == "ppm":
            image.tile[at] = tile._replace(codec_name="raw", args=layout)
        else:
            image.tile[at] = tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
    return np.asarray(image)
