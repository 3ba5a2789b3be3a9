"""A pydicom plugin over imagecodecs, for the lossless and 12-bit JPEG that archives use and Pillow lacks."""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
DECODER_DEPENDENCIES = dict.fromkeys(
    (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit, *_JPEG_LS), ("imagecodecs",)
)


def register() -> None:
    for syntax in DECODER_DEPENDENCIES:
        get_decoder(syntax).add_plugin(__name__, (__name__, decode_frame.__name__))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(frame: bytes, runner: Any) -> bytes:
    if runner.transfer_syntax in _JPEG_LS:
        samples = imagecodecs.jpegls_decode(frame)
    else:  # With the same colour space in and out, the conversion is left to pydicom.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        samples = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)
    runner.set_options(planar_configuration=0, bits_allocated=8 * samples.itemsize)
    return samples.tobytes()
