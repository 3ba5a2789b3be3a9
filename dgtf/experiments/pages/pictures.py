"""Pictures as a page holds them."""

import base64
import inspect
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from PIL import Image

from dgtf.experiments import charts
from dgtf.experiments.figures import Figures, fgsm_chart
from dgtf.experiments.pages.sections import Sections

_THUMBNAIL = 176


@dataclass(frozen=True)
class Picture:
    """`width` and `height` are the page's pixels."""

    address: str
    width: int
    height: int

    @classmethod
    def of_chart(cls, chart: Image.Image) -> Self:
        return cls(_address(chart, "png"), chart.width // charts.SCALE, chart.height // charts.SCALE)

    @classmethod
    def of_photo(cls, photo: Image.Image) -> Self:
        return cls(_address(photo, "jpeg", quality=85), *photo.size)

    @classmethod
    def thumbnail(cls, pixels: np.ndarray) -> Self:
        return cls.of_photo(Image.fromarray(pixels).resize(thumbnail_size(pixels)))


@dataclass(frozen=True)
class Drawing:
    title: str
    caption: str
    picture: Picture


def thumbnail_size(pixels: np.ndarray) -> tuple[int, int]:
    height, width = (max(round(side * _THUMBNAIL / max(pixels.shape[:2])), 1) for side in pixels.shape[:2])
    return width, height


def drawings(figures: Figures, sections: Sections, *, full: bool) -> list[Drawing]:
    """Those of `Figures` that the run has, and that no other section shows better."""
    makers = [
        partial(_drawing, "Style swaps", figures.style_swaps, Picture.of_photo),
        partial(_drawing, "Learned augmentation", figures.augmented, Picture.of_photo),
    ]
    slow = [
        partial(_drawing, "Style interpolations", figures.interpolations, Picture.of_photo),
        partial(_drawing, "Failed swaps", figures.failed_swaps, Picture.of_photo),
        partial(_drawing, "Embeddings", figures.embeddings, Picture.of_chart),
    ]
    return sections.each(makers + slow if full else makers)


def attack(runs: dict[str, Figures]) -> Drawing:
    return Drawing("FGSM attack", inspect.getdoc(Figures.fgsm) or "", Picture.of_chart(fgsm_chart(runs)))


def _drawing(
    title: str, draw: Callable[[], Image.Image | None], embed: Callable[[Image.Image], Picture]
) -> Drawing | None:
    return Drawing(title, inspect.getdoc(draw) or "", embed(image)) if (image := draw()) else None


def _address(image: Image.Image, form: str, **options: int) -> str:
    image.save(buffer := io.BytesIO(), form, **options)
    return f"data:image/{form};base64,{base64.b64encode(buffer.getvalue()).decode()}"
