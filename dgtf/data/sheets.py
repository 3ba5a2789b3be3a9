"""Many images as one picture."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_GAP = 3


def contact_sheet(rows: Mapping[str, Collection[Any]], cell_height: int = 72) -> Image.Image:
    """A row of images for each caption. Images are RGB in 0..255, all of one shape; None leaves a gap."""
    height, width = next(np.shape(image) for row in rows.values() for image in row if image is not None)[:2]
    cell = (max(1, round(width * cell_height / height)), cell_height)
    font = ImageFont.load_default(14)
    captions = [caption[:30].encode(errors="replace").decode() for caption in rows]
    margin = round(max(map(font.getlength, captions))) + 4 * _GAP
    size = (margin + max(map(len, rows.values())) * (cell[0] + _GAP), len(rows) * (cell[1] + _GAP) + _GAP)
    sheet = Image.new("RGB", size, "white")
    for line, (caption, images) in enumerate(zip(captions, rows.values(), strict=True)):
        top = _GAP + line * (cell[1] + _GAP)
        ImageDraw.Draw(sheet).text((2 * _GAP, top + cell[1] / 2), caption, "black", font, anchor="lm")
        for column, image in enumerate(images):
            if image is not None:
                pixels = np.nan_to_num(np.asarray(image, float)).round().clip(0, 255).astype(np.uint8)
                sheet.paste(Image.fromarray(pixels).resize(cell), (margin + column * (cell[0] + _GAP), top))
    return sheet
