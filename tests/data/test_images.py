import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from dgtf.data.checks.check import check_data
from dgtf.data.opening import open_data
from dgtf.data.pixels import cache
from dgtf.data.pixels.decoding import UnreadableImage, decode
from dgtf.data.pixels.formats.signatures import NAMES
from dgtf.data.pixels.resizing import resize_image
from dgtf.settings.scale import ANY_DEPTH
from tests.helpers import write_awkward_images, write_domains, write_image


def test_every_form_decodes_to_what_a_viewer_shows(tmp_path):
    for path, expected in write_awkward_images(tmp_path).items():
        np.testing.assert_allclose(decode(path).astype(int), expected, atol=6, err_msg=path.name)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9000, 60000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    data = write_image(tmp_path / "huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    (tmp_path / "huge.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(UnreadableImage, match="more than 80,000,000 pixels"):
        decode(tmp_path / "huge.png")


def test_resizing_is_antialiased_like_pillows_and_pads_and_crops_about_the_centre():
    pixels = np.random.default_rng(0).integers(1, 256, (40, 80, 3), np.uint8)

    def pillow(image, width, height):
        return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR), int)

    expected = {
        "stretch": pillow(pixels, 12, 12),
        "pad": np.pad(pillow(pixels, 12, 6), [(3, 3), (0, 0), (0, 0)]),
        "crop": pillow(pixels[:, 20:60], 12, 12),
    }
    for mode, image in expected.items():
        np.testing.assert_allclose(resize_image(tf.constant(pixels), (12, 12), mode).numpy(), image, atol=1)


def test_the_cache_decodes_once_notices_changes_and_survives_a_kill(tmp_path, monkeypatch):
    monkeypatch.setenv("DGTF_CACHE", str(tmp_path / "cache"))
    index, decoded, load = open_data(str(write_domains(tmp_path / "data", "ab", 2))), [], cache.decode

    def counting(path, *arguments):
        if len(decoded) == 8:
            decoded.append(None)
            raise KeyboardInterrupt
        decoded.append(path)
        return load(path, *arguments)

    def read():
        return cache.DecodedImages(index, (24, 27), "stretch", ANY_DEPTH).read(np.arange(12)[::-1])[::-1]

    monkeypatch.setattr(cache, "decode", counting)
    with pytest.raises(KeyboardInterrupt):
        read()
    before = len(decoded)
    np.testing.assert_array_equal(read(), [decode(path) for path in index.files])
    read()
    assert len(decoded) == before + 6
    write_image(index.files[0])
    assert not read()[0].any()
    for shard in (tmp_path / "cache/decoded").iterdir():
        shard.write_bytes(shard.read_bytes()[:100])
    np.testing.assert_array_equal(read()[1], decode(index.files[1]))


def test_the_check_finds_each_kind_of_fault(tmp_path):
    assert check_data(open_data(str(write_domains(tmp_path / "clean", per_class=2)))).findings == []
    root, shades = tmp_path / "faulty", iter(range(1, 99))
    places = ["a/train/cat"] * 5 + ["a/train/dog", "b/train/Cat", "b/val/Cat"]
    for number, place in enumerate(places):
        write_image(root / place / f"{number}.png", np.full((4, 4, 3), next(shades), np.uint8))
    for twin in ("a/train/cat/twin.png", "b/val/Cat/twin.bmp"):
        write_image(root / twin)
    (root / "a/train/cat/empty.jpg").touch()
    report = check_data(open_data(str(root)))
    assert report.counts.tolist() == [[0, 3], [7, 0], [1, 0]]
    assert [finding.details for finding in report.findings] == [
        [f"a/train/cat/empty.jpg: it is not a {NAMES} image"],
        ["'Cat' and 'cat'"],
        ["b lacks dog"],
        ["a has 7 of cat and 1 of dog"],
        *[["a/train/cat/twin.png = b/val/Cat/twin.bmp"]] * 2,
    ]


def test_the_check_reports_what_training_would_refuse(tmp_path):
    (finding,) = check_data(open_data(str(write_domains(tmp_path, per_class=1)))).findings
    assert finding.stops_training
    assert "too few images" in finding.details[0]


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the memory from /proc.")
def test_photographs_take_the_memory_of_one_whichever_threads_read_them(tmp_path):
    Image.new("RGB", (8000, 6000), "blue").save(tmp_path / "photo.jpg")
    script = """
import pathlib, re, sys
from concurrent.futures import ThreadPoolExecutor
from dgtf.data.pixels.resizing import load_image

def kilobytes(name):
    return int(re.search(rf"{name}:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])

before = kilobytes("VmRSS")
with ThreadPoolExecutor(4) as pool:
    images = list(pool.map(lambda _: load_image(pathlib.Path(sys.argv[1]), (32, 32), "stretch"), range(4)))
print(kilobytes("VmHWM") - before, min(image[..., 2].min() for image in images))
"""
    growth, blue = map(int, subprocess.check_output([sys.executable, "-c", script, tmp_path / "photo.jpg"]).split())
    assert growth < 550_000 and blue > 250  # Pillow's copy and NumPy's are 336 MB.
