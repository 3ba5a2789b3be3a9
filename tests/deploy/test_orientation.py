import io
import struct

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from dgtf.deploy.orientation import upright

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
in_a_graph = tf.function(
    upright, input_signature=[tf.TensorSpec([None, None, 3], tf.uint8), tf.TensorSpec([], tf.string)]
)


def saved(form, **options):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def exif(orientation, order=">", kind=3):
    """With another tag before it, and its directory after a gap."""
    entries = struct.pack(f"{order}HHI4sHHI", 0x010F, 2, 4, b"abc", 0x0112, kind, 1)
    value = struct.pack(order + {3: "H2x", 4: "I"}[kind], orientation)
    header = {">": b"MM", "<": b"II"}[order] + struct.pack(f"{order}HI2xH", 42, 10, 2)
    return b"Exif\0\0" + header + entries + value + bytes(4)


def assert_as_pillow(data, *, turns):
    image = Image.open(io.BytesIO(data))
    stored, expected = np.asarray(image), np.asarray(ImageOps.exif_transpose(image))
    assert np.array_equal(stored, expected) != turns
    np.testing.assert_array_equal(in_a_graph(stored, data), expected)


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
@pytest.mark.parametrize(("order", "kind"), [(">", 3), ("<", 3), (">", 4), ("<", 4)])
def test_every_orientation_is_turned_as_pillow_turns_it(form, order, kind):
    for orientation in range(10):
        assert_as_pillow(saved(form, exif=exif(orientation, order, kind)), turns=2 <= orientation <= 8)


@pytest.mark.parametrize("xmp", ['<x é tiff:Orientation="8"/>', "<x>\n<tiff:Orientation>3</tiff:Orientation>", "<x/>"])
def test_xmp_counts_only_where_exif_is_silent(xmp):
    (info := PngInfo()).add_itxt("XML:com.adobe.xmp", xmp)
    for form, options in {"JPEG": {"xmp": xmp.encode()}, "PNG": {"pnginfo": info}}.items():
        assert_as_pillow(saved(form, **options), turns="tiff" in xmp)
        assert_as_pillow(saved(form, exif=exif(1), **options), turns=False)


def test_padding_is_stepped_over_and_a_thumbnails_orientation_is_not_the_pictures():
    turned = saved("JPEG", exif=exif(6))
    assert_as_pillow(turned.replace(b"\xff\xe1", b"\xff\xff\xff\xe1", 1), turns=True)
    assert_as_pillow(saved("JPEG", comment=turned), turns=False)


def test_damaged_metadata_fails_no_request():
    random, whole = np.random.default_rng(0), exif(6)
    damaged = [whole[:cut] for cut in range(6, len(whole))] + [whole[:10] + random.bytes(30) for _ in range(20)]
    for metadata in damaged:
        assert sorted(in_a_graph(PIXELS, saved("JPEG", exif=metadata)).shape) == [3, 5, 7]
