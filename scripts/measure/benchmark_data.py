"""How indexing time and training memory grow with the data.

It needs Linux, and about 10 GB in --work for 300,000 images.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from dgtf.data.opening import open_data
from dgtf.data.protocol import select_sources
from dgtf.recipe.schema import DataSettings

DOMAINS, CLASSES = 3, 10


def make_images(root: Path, count: int, side: int) -> Path:
    """Smooth pictures, which take little room. They differ, since copies would all train."""
    random = np.random.default_rng(0)
    for cell in range(DOMAINS * CLASSES):
        (folder := root / f"domain{cell % DOMAINS}" / f"class{cell // DOMAINS}").mkdir(parents=True)
        for number in range(count // (DOMAINS * CLASSES)):
            picture = Image.fromarray(random.integers(0, 255, (6, 6, 3), np.uint8))
            picture.resize((side, side)).save(folder / f"{number}.jpg")
    return root


def indexing_seconds(root: Path) -> float:
    start = time.perf_counter()
    select_sources(open_data(str(root)), DataSettings())
    return time.perf_counter() - start


def peak_training_megabytes(root: Path) -> float:
    """Of a whole `dgtf train`, from a cold cache to the export. The network is tiny, so that the data shows."""
    settings = ["data.image_size=96", "model.width=2", "train.validations=1", "data.validation_share=0.01"]
    arguments = ["--recipe=digits4_erm", f"--data={root}", "--target=none", "--steps=100", f"--out={root}_run"]
    command = [sys.executable, "-m", "dgtf", "train", *arguments, *(f"--set={each}" for each in settings)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("Training failed.")
    return usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[30_000, 300_000])
    parser.add_argument("--work", type=Path, help="by default, the system's temporary folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.work) as work:
        os.environ["DGTF_CACHE"] = f"{work}/cache"
        for count in options.sizes:
            root = make_images(Path(work, str(count)), count, 96)
            seconds, megabytes = indexing_seconds(root), peak_training_megabytes(root)
            print(f"{count:,} images of 96 px: indexing {seconds:.1f} s, peak training memory {megabytes:,.0f} MB")


if __name__ == "__main__":
    main()
