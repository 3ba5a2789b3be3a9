"""TIFF, DICOM, HEIC and JPEG 2000, each against the picture that it was made from."""

import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from PIL import Image, ImageOps
from pydicom import uid

from dgtf.data.pixels.decoding import UnreadableImage, decode, encode, memory_for, read_picture
from dgtf.settings.scale import ANY_DEPTH, BY_BRIGHTEST, Scale

COLOUR = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
GREY, DEEP = COLOUR[..., 0], COLOUR.astype(np.uint16) * 257
SHOWN_GREY = COLOUR[..., [0, 0, 0]]
OPAQUE = (GREY > 100)[..., None]


def tiff(*pages, **options):
    with tifffile.TiffWriter(buffer := io.BytesIO()) as writer:
        for page in pages:
            writer.write(page, **options)
    return buffer.getvalue()


def with_band(samples, band):
    return np.dstack([samples, band]).astype(samples.dtype)


RGB, BAND = {"photometric": "rgb"}, GREY // 2
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
PALETTE = np.arange(65536, dtype=np.uint16) * np.array([[1], [0], [1]], np.uint16)
TIFFS = {
    "white is zero": (tiff(65535 - DEEP[..., 0], photometric="miniswhite"), SHOWN_GREY),
    "white is zero, 12 bits": (tiff(4095 - (DEEP[..., 0] >> 4), photometric="miniswhite"), SHOWN_GREY),
    "white is zero, 8 bits": (tiff(255 - GREY, photometric="miniswhite"), SHOWN_GREY),
    "planes": (tiff(DEEP.transpose(2, 0, 1), planarconfig="separate", compression="lzw", **RGB), COLOUR),
    "tiles": (tiff(DEEP, tile=(16, 16), **RGB), COLOUR),
    "CMYK": (tiff(with_band(65535 - DEEP, 0 * BAND), photometric="separated"), COLOUR),
    "palette": (tiff(DEEP[..., 0], photometric="palette", colormap=PALETTE), SHOWN_GREY * [1, 0, 1]),
    "a fourth band": (tiff(with_band(COLOUR, BAND), extrasamples=[0], **RGB), COLOUR),
    "a fourth band marked as alpha": (tiff(with_band(DEEP, BAND), extrasamples=[2], **RGB), COLOUR),
    "four grey bands": (tiff(with_band(DEEP, BAND), **BANDS), COLOUR),
    "alpha": (tiff(with_band(DEEP, 65535 * OPAQUE), extrasamples=[2], **RGB), np.where(OPAQUE, COLOUR, 255)),
    "three pages": (tiff(*COLOUR.transpose(2, 0, 1)), COLOUR),
    "two pages": (tiff(*DEEP.transpose(2, 0, 1)[:2]), COLOUR * [1, 1, 0]),
    "a pyramid": (tiff(COLOUR, COLOUR[::2, ::2], **RGB), COLOUR),
}


@pytest.mark.parametrize("name", TIFFS)
def test_a_tiff_shows_the_picture_that_it_was_made_from(name):
    content, expected = TIFFS[name]
    np.testing.assert_array_equal(decode(content, ANY_DEPTH), expected)
    assert bool(read_picture(content).remark) == ("band" in name or "pages" in name)


def test_sixteen_bit_lab_and_ycbcr_are_converted():
    lab = np.array([[[53.24 * 655.35, 80.09 * 256, 67.2 * 256], [32.3 * 655.35, 79.19 * 256, -107.86 * 256]]])
    red, blue = decode(tiff(lab.astype(int).astype(np.uint16), photometric="cielab"), ANY_DEPTH)[0]
    assert (red.argmax(), blue.argmax(), red.max() > 230, blue.max() > 230) == (0, 2, True, True)
    ycbcr = np.asarray(Image.fromarray(COLOUR).convert("YCbCr"), np.uint16) * 257
    np.testing.assert_allclose(decode(tiff(ycbcr, photometric="ycbcr", subsampling=(1, 1)), ANY_DEPTH), COLOUR, atol=4)


@pytest.mark.parametrize(
    ("content", "reason"),
    [(tiff(*[GREY] * 5), "5 pages"), (tiff(COLOUR, COLOUR), "2 pages"), (tiff(GREY / 255), "floating-point")],
    ids=["stack", "colour pages", "float"],
)
def test_a_tiff_that_is_no_one_picture_is_refused(content, reason):
    with pytest.raises(UnreadableImage, match=reason):
        decode(content, ANY_DEPTH)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (TIFFS["three pages"][0], SHOWN_GREY),
        (TIFFS["white is zero"][0], 255 - SHOWN_GREY),
        (tiff(GREY.astype(np.int16) - 100), (SHOWN_GREY.astype(int) - 100).clip(0)),
    ],
    ids=["pages", "white is zero", "signed"],
)
def test_an_old_model_is_shown_a_tiff_as_it_was_trained_on_it(content, expected):
    np.testing.assert_array_equal(decode(content, BY_BRIGHTEST), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_undone_as_pillow_does(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(COLOUR).save(buffer := io.BytesIO(), "PNG", exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(buffer)))
    for content in (buffer.getvalue(), tiff(DEEP, extratags=[(0x0112, "H", 1, orientation)], **RGB)):
        np.testing.assert_array_equal(decode(content, ANY_DEPTH), upright)


def dicom(samples, space="MONOCHROME2", encoded=None, **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(samples, space, 8 * samples.itemsize)
    dataset.update(elements)
    if encoded:
        dataset.file_meta.TransferSyntaxUID = encoded[0]
        dataset.PixelData = pydicom.encaps.encapsulate([encoded[1]])
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.parametrize("space", ["MONOCHROME2", "MONOCHROME1"])
def test_dicom_is_rescaled_then_windowed_as_the_standard_says(space):
    stored = GREY.astype(np.uint16) * 3
    window = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": [40, 500], "WindowWidth": [400, 2000]}
    expected = 255 * ((2.0 * stored - 1000 - 39.5) / 399 + 0.5).clip(0, 1)  # PS3.3, C.11.2.1.2.
    shown = decode(dicom(stored, space, **window), ANY_DEPTH)[..., 0]
    np.testing.assert_allclose(shown, 255 - expected if space == "MONOCHROME1" else expected, atol=0.501)


def test_dicom_without_a_window_takes_the_runs_scale_in_rescaled_units():
    scale = Scale(((-1000, 24),))
    for intercept in (-1000, -2000):  # Two makers store the same densities differently.
        content = dicom(4 * GREY.astype(np.uint16) + (-1000 - intercept), RescaleSlope=1, RescaleIntercept=intercept)
        np.testing.assert_array_equal(decode(content, scale), SHOWN_GREY)


def test_dicom_may_be_colour_or_losslessly_compressed_but_not_a_film():
    deep = np.ascontiguousarray(DEEP[..., 0])
    np.testing.assert_array_equal(decode(dicom(COLOUR, "RGB"), ANY_DEPTH), COLOUR)
    for encoded in [
        (uid.JPEGLosslessSV1, imagecodecs.jpeg8_encode(deep, lossless=True, bitspersample=16)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode(deep)),
        (uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(deep, codecformat="j2k", reversible=True)),
    ]:
        np.testing.assert_array_equal(decode(dicom(deep, encoded=encoded), ANY_DEPTH), SHOWN_GREY)
    with pytest.raises(UnreadableImage, match="3 frames"):
        decode(dicom(np.stack([GREY] * 3)), ANY_DEPTH)


def test_a_phones_heic_is_upright():
    picture = np.asarray(Image.fromarray(COLOUR[:2, :3]).resize((96, 64)))
    (exif := Image.Exif())[0x0112] = 6
    on_its_side = Image.fromarray(np.rot90(picture))
    on_its_side.info["exif"] = exif.tobytes()
    pillow_heif.register_heif_opener()
    on_its_side.save(buffer := io.BytesIO(), "HEIF", quality=95, chroma=444)
    assert np.abs(decode(buffer.getvalue(), ANY_DEPTH).astype(int) - picture).mean() < 2


def test_jpeg_2000_of_any_depth_and_avif_are_read():
    for samples in (COLOUR, DEEP >> 4):
        np.testing.assert_array_equal(decode(imagecodecs.jpeg2k_encode(samples, reversible=True), ANY_DEPTH), COLOUR)
    flat = np.full((32, 32, 3), (200, 100, 50), np.uint8)
    np.testing.assert_allclose(decode(encode(flat, "AVIF"), ANY_DEPTH), flat, atol=3)


def test_large_images_take_turns_in_memory():
    Image.new("1", (8000, 6000)).save(buffer := io.BytesIO(), "PNG")
    inside = threading.Lock()

    def is_alone(_):
        with memory_for(buffer.getvalue()):
            if is_free := inside.acquire(blocking=False):
                time.sleep(0.01)
                inside.release()
            return is_free

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_alone, range(8)))
