"""Which format a file has, by its first bytes."""

import re
from pathlib import Path

SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif")
SUFFIXES += (".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".avif", ".dcm")
SUFFIXES += (".jp2", ".j2k", ".jpf", ".jpx", ".hif", ".dicom", ".ima")
NAMES = "JPEG, PNG, TIFF, DICOM, HEIC, AVIF, WebP, JPEG 2000, BMP, GIF or Netpbm"
START = 132  # Bytes that tell any of them.
MARK = ("Software", "dgtf")  # A PNG's text, by which dgtf knows the pictures that it drew.

# Pillow's names. DICOM is first, since its preamble may be a TIFF header.
_STARTS = {
    "DICOM": rb".{128}DICM",
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "AVIF": rb".{4}ftyp(.{4}){0,8}avi[fs]",
    "HEIF": rb".{4}ftyp(he[iv][cxms]|m[is]f1)",
    "WEBP": rb"RIFF.{4}WEBP",
    "JPEG2000": rb"\x00\x00\x00\x0cjP  |\xff\x4f\xff\x51",
    "BMP": rb"BM.{12}[\x0c-\x7c]\x00{3}",
    "GIF": rb"GIF8[79]a",
    "PPM": rb"P[1-6f]\s+[\d#]",
}


def format_of(start: bytes) -> str | None:
    return next((name for name, pattern in _STARTS.items() if re.match(pattern, start, re.DOTALL)), None)


def may_be_deep(start: bytes) -> bool:
    """Whether it could have more than 8 bits, or more than three bands."""
    found = format_of(start)
    return start[24:25] == b"\x10" if found == "PNG" else found in ("DICOM", "TIFF", "JPEG2000", "PPM")


def first_bytes(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        return file.read(START)


def is_drawn_by_dgtf(path: Path) -> bool:
    return b"tEXt" + "\0".join(MARK).encode() in first_bytes(path)
