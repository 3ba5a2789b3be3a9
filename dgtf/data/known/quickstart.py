"""Four domains of digits, made from what scikit-learn and matplotlib ship, so that nothing is downloaded.

The handwriting is the UCI optical digits set (Alpaydin and Kaynak); no sample is in two domains.
"""

from collections.abc import Callable
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits, load_sample_images

from dgtf import files

_VERSION = 1
_SIZE = 32
_PER_CLASS = 110
_FONTS = (
    "DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-BoldOblique", "DejaVuSerif", "DejaVuSerif-Bold",
    "DejaVuSansMono-Bold", "STIXGeneralBol", "STIXGeneralBolIta", "cmb10", "cmtt10",
)  # fmt: skip


def quickstart_folder() -> Path:
    return files.cached_folder("quickstart", _VERSION, lambda folder: _Studio().fill(folder))


class _Studio:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.handwriting = load_digits()
        self.photos = load_sample_images().images

    def fill(self, folder: Path) -> None:
        domains: dict[str, Callable[[int, int], np.ndarray]] = {
            "ink": lambda digit, n: self.paint(self.written(digit, 0, n), self.tint(0, 70), self.tint(205, 255)),
            "chalk": lambda digit, n: self.paint(self.written(digit, 1, n), self.tint(190, 255), self.tint(0, 60)),
            "signs": lambda digit, n: self.paint(self.printed(digit), *self.contrasting_colours()),
            "photo": lambda digit, n: np.abs(self.photo_patch() - 255 * self.written(digit, 2, n)),
        }
        for domain, draw in domains.items():
            for digit in range(10):
                (place := folder / domain / str(digit)).mkdir(parents=True)
                for number in range(_PER_CLASS):
                    pixels = draw(digit, number).clip(0, 255).astype(np.uint8)
                    Image.fromarray(pixels).save(place / f"{number:03}.png")

    def written(self, digit: int, third: int, number: int) -> np.ndarray:
        samples = self.handwriting.images[self.handwriting.target == digit][third::3]
        strokes = Image.fromarray((samples[number % len(samples)] * 255 / 16).astype(np.uint8))
        height = int(self.random.integers(22, 28))
        return np.clip(self.place(strokes.resize((height - 2, height), Image.Resampling.BICUBIC)) * 2 - 0.5, 0, 1)

    def printed(self, digit: int) -> np.ndarray:
        path = Path(matplotlib.get_data_path(), "fonts", "ttf", f"{self.random.choice(_FONTS)}.ttf")
        canvas = Image.new("L", (2 * _SIZE, 2 * _SIZE))
        ImageDraw.Draw(canvas).text(
            (12, 8), str(digit), 255, ImageFont.truetype(path, int(self.random.integers(28, 36)))
        )
        return self.place(canvas.crop(canvas.getbbox()))

    def place(self, strokes: Image.Image) -> np.ndarray:
        """Coverage from 0 to 1, near the centre and slightly turned."""
        canvas = Image.new("L", (_SIZE, _SIZE))
        left, top = (_SIZE - np.array(strokes.size)) // 2 + self.random.integers(-2, 3, 2)
        canvas.paste(strokes, (left, top))
        return np.asarray(canvas.rotate(self.random.uniform(-10, 10), Image.Resampling.BILINEAR))[..., None] / 255

    def paint(self, coverage: np.ndarray, ink: np.ndarray, ground: np.ndarray) -> np.ndarray:
        return coverage * ink + (1 - coverage) * ground + self.random.normal(0, 4, (_SIZE, _SIZE, 1))

    def tint(self, darkest: int, lightest: int) -> np.ndarray:
        return self.random.uniform(darkest, lightest, 3)

    def contrasting_colours(self) -> tuple[np.ndarray, np.ndarray]:
        ground = self.tint(0, 255)
        return (ground + self.tint(90, 166)) % 256, ground

    def photo_patch(self) -> np.ndarray:
        photo = self.photos[self.random.integers(len(self.photos))]
        top, left = self.random.integers(np.array(photo.shape[:2]) - _SIZE)
        return photo[top : top + _SIZE, left : left + _SIZE].astype(float)
