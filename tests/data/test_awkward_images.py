"""Training, the client and the served model's own decoder must give the same pixels."""

import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, PngImagePlugin

from dgtf.data.opening import open_data
from dgtf.data.pixels.decoding import UnreadableImage, decode, encode, servable_bytes
from dgtf.deploy import savedmodel
from dgtf.settings.scale import ANY_DEPTH

COLOUR = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
GREY = COLOUR[..., :1]
served = tf.function(lambda data: savedmodel._decode(data, ANY_DEPTH), input_signature=[tf.TensorSpec([], tf.string)])


def assert_all_agree(path, expected):
    expected = np.broadcast_to(expected, (*expected.shape[:2], 3))
    np.testing.assert_array_equal(decode(path), expected)
    np.testing.assert_array_equal(served(servable_bytes(path)), expected)
    if path.suffix in (".png", ".jpg"):
        np.testing.assert_array_equal(served(path.read_bytes()), expected)


def deep_png(samples, **chunks):
    """Pillow cannot write 16-bit colour."""
    height, width, channels = samples.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    parts = [name.encode() + data for name, data in {"IHDR": header, **chunks, "IDAT": rows, "IEND": b""}.items()]
    framed = (struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in parts)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def deep_tiff(samples, order, compression):
    height, width, channels = samples.shape
    data = samples.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if compression == 8 else data
    tags = {256: width, 257: height, 258: 16, 259: compression, 262: 2 if channels == 3 else 1, 273: 122}
    tags |= {277: channels, 278: height, 279: len(data)}
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return start + b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, v, 0) for tag, v in tags.items()) + bytes(4) + data


def deep_netpbm(samples):
    return b"P%d 40 24 65535\n" % (5 if samples.shape[2] == 1 else 6) + samples.astype(">u2").tobytes()


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_few_bits_stored_in_sixteen_fill_the_range(tmp_path, picture, bits):
    samples = ((picture.astype(np.uint32) + 1) << (bits - 8)) - 1
    forms = {"a.png": deep_png(samples), "a.pnm": deep_netpbm(samples)}
    forms |= {f"{n}{how}.tif": deep_tiff(samples, order, how) for n, order in enumerate("<>") for how in (1, 8)}
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
        assert_all_agree(tmp_path / name, picture)


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
def test_alpha_neither_sets_the_depth_nor_is_lost(tmp_path, picture):
    samples, is_shown = picture.astype(np.uint16) << 4, (picture != picture[0, 0]).any(axis=2, keepdims=True)
    with_channel = deep_png(np.concatenate([samples, 65535 * is_shown], axis=2))
    for content in (with_channel, deep_png(samples, tRNS=samples[0, 0].astype(">u2").tobytes())):
        (tmp_path / "a.png").write_bytes(content)
        assert_all_agree(tmp_path / "a.png", np.where(is_shown, picture, 255))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("stored", [GREY, GREY.astype(np.uint16) << 4], ids=["8", "12"])
def test_a_rotated_image_of_any_depth_is_turned_upright_once(tmp_path, name, stored):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(stored[..., 0])).save(tmp_path / name, exif=exif)
    np.testing.assert_array_equal(decode(tmp_path / name)[..., :1], GREY)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
def test_a_jpeg_may_lack_its_end_marker_but_no_pixel(tmp_path, options):
    buffer, path = io.BytesIO(), tmp_path / "a.jpg"
    Image.fromarray(COLOUR).save(buffer, "JPEG", quality=95, **options)
    whole, expected = buffer.getvalue(), np.asarray(Image.open(buffer))
    for content in (whole[:-2], whole[:-1], whole + b"trailer"):
        path.write_bytes(content)
        assert_all_agree(path, expected)
    for length in range(200, len(whole) - 4):
        path.write_bytes(whole[:length])
        with pytest.raises(UnreadableImage):
            decode(path)
    with pytest.raises(tf.errors.InvalidArgumentError, match="cut short"):
        served(whole[:-40])


def test_a_png_may_have_a_large_profile_or_comment(tmp_path):
    comment = PngImagePlugin.PngInfo()
    comment.add_text("Comment", "x" * 9_000_000, zip=True)
    for options in ({"icc_profile": bytes(2_000_000)}, {"pnginfo": comment}):
        Image.fromarray(COLOUR).save(tmp_path / "a.png", **options)
        assert_all_agree(tmp_path / "a.png", COLOUR)
        assert servable_bytes(tmp_path / "a.png") == encode(COLOUR)


def test_netpbm_is_found_and_read(tmp_path):
    (tmp_path / "cat").mkdir()
    pictures = {"a.pbm": GREY > 127, "a.pgm": GREY, "a.ppm": COLOUR}
    for name, picture in pictures.items():
        Image.fromarray(picture.squeeze()).save(tmp_path / "cat" / name)
        assert_all_agree(tmp_path / "cat" / name, 255 * picture if picture.dtype == bool else picture)
    assert [path.name for path in open_data(str(tmp_path)).files] == list(pictures)
