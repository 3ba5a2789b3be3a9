"""Many images as one picture."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_GAP, _LONGEST = 3, 30


def contact_sheet(
    rows: Mapping[str, Collection[Any]], cell_height: int = 72, columns: Sequence[str] = ()
) -> Image.Image:
    """A row of images for each caption, under the names of any `columns`.

    Images are RGB in 0..255, all of one shape; None leaves a gap.
    """
    height, width = next(np.shape(image) for row in rows.values() for image in row if image is not None)[:2]
    cell = (max(1, round(width * cell_height / height)), cell_height)
    captions, headings = list(map(_label, rows)), list(map(_label, columns))
    if any(heading.width > cell[0] for heading in headings):
        headings = [heading.transpose(Image.Transpose.ROTATE_90) for heading in headings]
    margin = max(caption.width for caption in captions) + 4 * _GAP
    header = max((heading.height + _GAP for heading in headings), default=0)
    size = (margin + max(map(len, rows.values())) * (cell[0] + _GAP), header + len(rows) * (cell[1] + _GAP) + _GAP)
    sheet = Image.new("RGB", size, "white")
    for column, heading in enumerate(headings):
        sheet.paste(
            heading, (margin + column * (cell[0] + _GAP) + (cell[0] - heading.width) // 2, header - heading.height)
        )
    for line, (caption, images) in enumerate(zip(captions, rows.values(), strict=True)):
        top = header + _GAP + line * (cell[1] + _GAP)
        sheet.paste(caption, (2 * _GAP, top + (cell[1] - caption.height) // 2))
        for column, image in enumerate(images):
            if image is not None:
                pixels = np.nan_to_num(np.asarray(image, float)).round().clip(0, 255).astype(np.uint8)
                sheet.paste(Image.fromarray(pixels).resize(cell), (margin + column * (cell[0] + _GAP), top))
    return sheet


def _label(name: str) -> Image.Image:
    text = " ".join(name.encode(errors="replace").decode().split())
    if len(text) > _LONGEST:  # Long names tend to differ at their ends.
        text = f"{text[: _LONGEST // 2]}…{text[1 - _LONGEST // 2 :]}"
    label = Image.new("RGB", (math.ceil(_font().getlength(text)) + 1, 18), "white")
    ImageDraw.Draw(label).text((0, 9), text, "black", _font(), anchor="lm")
    return label


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's, since Pillow's own lacks accented, Greek and Cyrillic letters."""
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 13)
