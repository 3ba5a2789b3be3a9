"""Measures how dgtf finds copies of a picture. Times are processor times.

python scripts/measure/benchmark_copies.py recall DATA...   Copies found, and images joined in the data as it is
python scripts/measure/benchmark_copies.py scaling DATA     Time and recall as cuts from DATA's photos grow in number
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from dgtf.data.checks.copies import first_copies
from dgtf.data.checks.fingerprints import read_prints
from dgtf.data.opening import open_data
from dgtf.data.pixels.decoding import decode
from dgtf.settings.scale import ANY_DEPTH

Change = Callable[[Image.Image, Path], None]


def jpeg(quality: int) -> Change:
    return lambda image, path: image.save(path, "JPEG", quality=quality)


def resized(factor: float, how: str, then: Change = lambda image, path: image.save(path, "PNG")) -> Change:
    return lambda image, path: then(image.resize([int(n * factor) for n in image.size], Image.Resampling[how]), path)


CHANGES = {
    "JPEG 75": jpeg(75),
    "JPEG 50": jpeg(50),
    "half, bilinear": resized(0.5, "BILINEAR"),
    "half, bicubic": resized(0.5, "BICUBIC"),
    "half, Lanczos": resized(0.5, "LANCZOS"),
    "half, nearest": resized(0.5, "NEAREST"),
    "half, Hamming": resized(0.5, "HAMMING"),  # A filter that dgtf does not try.
    "half and JPEG 75": resized(0.5, "BICUBIC", jpeg(75)),
    "double": resized(2, "BICUBIC"),
}


def recall(data: str, folder: Path, count: int) -> None:
    index = open_data(data)
    paths = index.files
    prints = read_prints(paths, ANY_DEPTH)
    began = time.process_time()
    first = first_copies(paths, prints, ANY_DEPTH)
    near = [row for row, other in enumerate(first) if prints[row] != prints[other]]
    exact = (first != np.arange(len(paths))).sum() - len(near)
    print(f"{data}: {len(paths)} images, compared in {time.process_time() - began:.1f} s. {exact} exact copies.")
    print(f"  {len(near)} more were joined to another. Look at them:")
    for row in near:
        print(f"    {index.paths[row]} = {index.paths[first[row]]}")
    rows = np.random.default_rng(1).choice(len(paths), count, replace=False)
    for name, change in CHANGES.items():
        found = _found(paths, prints, rows, change, folder)
        worst = min(found[index.domains[rows] == domain].mean() for domain in set(index.domains[rows]))
        print(f"  {name}: {found.mean():.1%} of {count} found; in the worst domain, {worst:.1%}", flush=True)


def scaling(data: str, folder: Path, count: int) -> None:
    """Cuts from the same photos overlap, so they resemble each other more than distinct photos would."""
    photos, random, paths, prints = open_data(data).files, np.random.default_rng(0), list[Path](), list[object]()
    for size in (10_000, 30_000, 100_000, 300_000):
        while len(paths) < size:
            pixels = decode(photos[random.integers(len(photos))], ANY_DEPTH)
            for top, left in random.integers(np.array(pixels.shape[:2]) - 47, size=(10, 2)):
                paths.append(folder / f"{len(paths)}.jpg")
                cut = np.rot90(pixels[top : top + 48, left : left + 48], int(random.integers(4)))
                Image.fromarray(cut).save(paths[-1], quality=95)
        prints += read_prints(paths[len(prints) :], ANY_DEPTH)
        began = time.process_time()
        found = _found(paths, prints, random.choice(size, count, replace=False), jpeg(75), folder)
        print(f"{size} images: {time.process_time() - began:.1f} s, {found.mean():.1%} of {count} found", flush=True)


def _found(paths: list[Path], prints: list, rows: np.ndarray, change: Change, folder: Path) -> np.ndarray:
    copies = [folder / f"copy{row}" for row in rows]
    for row, copy in zip(rows, copies, strict=True):
        change(Image.fromarray(decode(paths[row], ANY_DEPTH)), copy)
    first = first_copies(paths + copies, prints + read_prints(copies, ANY_DEPTH), ANY_DEPTH)
    return first[rows] == first[len(paths) :]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["recall", "scaling"])
    parser.add_argument("data", nargs="+")
    parser.add_argument("--copies", type=int, default=500)
    options = parser.parse_args()
    for each in options.data:
        with tempfile.TemporaryDirectory() as scratch:
            {"recall": recall, "scaling": scaling}[options.measure](each, Path(scratch), options.copies)
