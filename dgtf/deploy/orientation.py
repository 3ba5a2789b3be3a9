"""Turns a decoded JPEG or PNG upright inside a graph, by the metadata that Pillow reads: EXIF, or else XMP.

TensorFlow's decoders ignore both. Metadata that is damaged or cut short counts as absent.
"""

from collections.abc import Callable

import tensorflow as tf

_ORIENTATION_TAG, _ENTRY_BYTES = 0x0112, 12
_JPEG_EXIF, _JPEG_XMP, _PNG_XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0", b"XML:com.adobe.xmp\0"
_APP1, _START_OF_SCAN, _PADDING = 0xE1, 0xDA, 0xFF
# From the place of a file's segment: the EXIF and the XMP in it, or empty text, and the next one's place.
Step = Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor, tf.Tensor]]


def upright(image: tf.Tensor, data: tf.Tensor) -> tf.Tensor:
    """`image` was decoded from the bytes `data`."""
    exif, xmp = tf.cond(tf.io.is_jpeg(data), lambda: _walk(data, 2, _jpeg_step), lambda: _walk(data, 8, _png_step))
    stated = tf.concat([_exif_orientations(exif), [_xmp_orientation(xmp)]], axis=0)[0]

    def if_among(orientations: list[int], turn: Callable[[tf.Tensor], tf.Tensor], pixels: tf.Tensor) -> tf.Tensor:
        return tf.cond(
            tf.reduce_any(stated == tf.constant(orientations, tf.int64)), lambda: turn(pixels), lambda: pixels
        )

    image = if_among([5, 6, 7, 8], lambda pixels: tf.transpose(pixels, [1, 0, 2]), image)
    image = if_among([2, 3, 6, 7], lambda pixels: tf.reverse(pixels, [1]), image)
    return if_among([3, 4, 7, 8], lambda pixels: tf.reverse(pixels, [0]), image)


def _walk(data: tf.Tensor, start: int, step: Step) -> tuple[tf.Tensor, tf.Tensor]:
    def body(exif: tf.Tensor, xmp: tf.Tensor, at: tf.Tensor) -> tuple[tf.Tensor, ...]:
        more_exif, more_xmp, following = step(data, at)
        return tf.strings.join([exif, more_exif]), tf.where(more_xmp == b"", xmp, more_xmp), following

    initial = tf.constant(b""), tf.constant(b""), tf.constant(start, tf.int64)
    return tf.while_loop(lambda _, __, at: at < _length(data), body, initial, parallel_iterations=1)[:2]


def _jpeg_step(data: tf.Tensor, at: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    lead, marker, high, low = tf.unstack(_bytes(data, at, 4))
    is_segment, size = (lead == _PADDING) & (marker != _PADDING) & (marker != 0), 256 * high + low
    content = _slice(data, at + 4, tf.where(is_segment & (marker == _APP1), size - 2, 0))
    following = tf.where(is_segment, tf.where(marker == _START_OF_SCAN, _length(data), at + 2 + size), at + 1)
    return _after(content, _JPEG_EXIF), _after(content, _JPEG_XMP), following


def _png_step(data: tf.Tensor, at: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    size, kind = _number(_bytes(data, at, 4)), _slice(data, at + 4, 4)
    exif, text = (_slice(data, at + 8, tf.where(kind == name, size, 0)) for name in (b"eXIf", b"iTXt"))
    return exif, _after(text, _PNG_XMP), tf.where(kind == b"IEND", _length(data), at + 12 + size)


def _exif_orientations(exif: tf.Tensor) -> tf.Tensor:
    """The values of that tag in the first directory, which has it once or not at all."""
    is_little = _slice(exif, 0, 2) == b"II"

    def number(digits: tf.Tensor) -> tf.Tensor:
        return _number(tf.where(is_little, tf.reverse(digits, [-1]), digits))

    start = number(_bytes(exif, 4, 4))
    count = number(_bytes(exif, start, 2))
    entries = tf.reshape(_bytes(exif, start + 2, _ENTRY_BYTES * count), [-1, _ENTRY_BYTES])
    is_long = number(entries[:, 2:4]) == 4  # The standard asks for a short, but some writers give this.
    values = tf.where(is_long, number(entries[:, 8:12]), number(entries[:, 8:10]))
    return tf.boolean_mask(values, number(entries[:, :2]) == _ORIENTATION_TAG)


def _xmp_orientation(xmp: tf.Tensor) -> tf.Tensor:
    digit = tf.strings.regex_replace(xmp, r'^(?:\C*?tiff:Orientation(?:="|>)([0-9]))?\C*', r"\1", replace_global=False)
    return _bytes(digit, 0, 1)[0] - ord("0")


def _after(text: tf.Tensor, prefix: bytes) -> tf.Tensor:
    return tf.where(_slice(text, 0, len(prefix)) == prefix, _slice(text, len(prefix), _length(text)), b"")


def _slice(text: tf.Tensor, start: tf.Tensor | int, size: tf.Tensor | int) -> tf.Tensor:
    """As `text[start : start + size]`. TensorFlow's own fails past the end."""
    start, size = (tf.clip_by_value(tf.cast(each, tf.int64), 0, _length(text)) for each in (start, size))
    return tf.strings.substr(text, start, size)


def _bytes(text: tf.Tensor, start: tf.Tensor | int, size: tf.Tensor | int) -> tf.Tensor:
    """As numbers, with zeros past the end."""
    found = tf.cast(tf.io.decode_raw(_slice(text, start, size), tf.uint8), tf.int64)
    padded = tf.pad(found, [[0, tf.cast(size, tf.int32) - tf.size(found)]])
    return tf.ensure_shape(padded, [size if isinstance(size, int) else None])


def _number(digits: tf.Tensor) -> tf.Tensor:
    """Big-endian, along the last axis."""
    return tf.reduce_sum(digits * [256**power for power in reversed(range(digits.shape[-1]))], axis=-1)


def _length(text: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(text), tf.int64)
