"""JPEG files that lack their end marker, as some cameras write them.

A decoder that is given the marker fills in whatever else is missing without a word. So the file is decoded with
two different fillers after it. If the pictures agree, no pixel came from the filler.
"""

import io
import re

from PIL import Image

END_MARKER = b"\xff\xd9"
FILLERS = (b"\x00" * 16, b"\xda" * 16)
_PROGRESSIVE_FRAME = b"\xff\xc2"


def completed(data: bytes) -> Image.Image:
    """The picture, if all of it is there."""
    first, second = (_filled(data.removesuffix(b"\xff"), filler) for filler in FILLERS)
    if first.tobytes() != second.tobytes():
        raise OSError("the file is cut short, and lacks some of its pixels")
    return first


def _filled(data: bytes, filler: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(data + filler), formats=["JPEG"])
    # Only a progressive file needs the marker to be decoded at all.
    if image.info.get("progressive") and _final_coefficients(data) == 64 * len(image.getbands()):
        image = Image.open(io.BytesIO(data + filler + END_MARKER), formats=["JPEG"])
    image.load()
    return image


def _final_coefficients(data: bytes) -> int:
    """How many of a block's coefficients, over all channels, have a scan that brings their last bit."""
    count, frame = 0, data[data.rfind(_PROGRESSIVE_FRAME) :]
    for scan in re.finditer(rb"\xff\xda\x00.(.)", frame, re.DOTALL):
        channels = scan[1][0]
        first, last, bits = frame[scan.end() + 2 * channels :][:3].ljust(3, b"\x01")
        count += 0 if bits & 0x0F else channels * (last - first + 1)
    return count
