"""The one way that an image comes to a model's size. A SavedModel holds this very function."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import tensorflow as tf

from dgtf.data.pixels.decoding import Source, decode, memory_for
from dgtf.settings.scale import ANY_DEPTH, Scale

_ALIGNMENT, _LENT_BYTES = 64, 2**25


def resize_image(image: tf.Tensor, size: tuple[int, int], mode: str) -> tf.Tensor:
    """Stretches a uint8 image to `size`, pads it with black, or crops its centre."""
    shape = tf.shape(image)[:2]
    ratios = tf.constant(size, tf.float32) / tf.cast(shape, tf.float32)
    scaled = tf.constant(size)
    if mode == "crop":  # Cropping first keeps a long, thin image from growing huge.
        kept = tf.maximum(tf.cast(tf.round(size / tf.reduce_max(ratios)), tf.int32), 1)
        image = tf.image.resize_with_crop_or_pad(image, kept[0], kept[1])
    elif mode == "pad":
        scaled = tf.maximum(tf.cast(tf.round(tf.cast(shape, tf.float32) * tf.reduce_min(ratios)), tf.int32), 1)
    pixels = tf.saturate_cast(tf.math.rint(tf.image.resize(image, scaled, antialias=True)), tf.uint8)
    if mode == "pad":
        pixels = tf.image.resize_with_crop_or_pad(pixels, *size)
    return tf.ensure_shape(pixels, [*size, 3])


def eight_bits(samples: tf.Tensor, scale: Scale) -> tf.Tensor:
    """What `Picture.shown` makes of one image's deep samples, given as int32."""
    lowest, highest = (tf.reshape(extreme(samples, axis=2), [-1]) for extreme in (tf.reduce_min, tf.reduce_max))
    floor = min(black for black, _ in scale.spans)
    allowed = tf.math.ceil(scale.outliers * tf.cast(tf.size(lowest), tf.float64))
    span = tf.constant(scale.spans[-1], tf.int64)
    for black, white in reversed(scale.spans[:-1]):
        outside = tf.math.count_nonzero((highest >= white) | ((lowest < black) & (black > floor)), dtype=tf.float64)
        span = tf.where(outside <= allowed, tf.constant([black, white], tf.int64), span)
    return tf.saturate_cast((tf.cast(samples, tf.int64) - span[0]) * 256 // (span[1] - span[0]), tf.uint8)


def load_image(source: Source, size: tuple[int, int], mode: str, scale: Scale = ANY_DEPTH) -> np.ndarray:
    with memory_for(source):
        return resized(decode(source, scale), size, mode)


def resized(pixels: np.ndarray, size: tuple[int, int], mode: str) -> np.ndarray:
    return pixels if pixels.shape[:2] == size else _resizer(size, mode)(_tensor(pixels)).numpy()


def _tensor(pixels: np.ndarray) -> tf.Tensor:
    """A photograph is lent to TensorFlow, which would never give back the memory of a copy of its own."""
    if pixels.nbytes < _LENT_BYTES:
        return tf.constant(pixels)
    np.copyto(lent := aligned_pixels(pixels.shape), pixels)
    return tf.experimental.dlpack.from_dlpack(lent.__dlpack__())


def aligned_pixels(shape: tuple[int, ...]) -> np.ndarray:
    """An empty array that TensorFlow can take over. It copies any other."""
    room = np.empty(math.prod(shape) + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][: room.size - _ALIGNMENT].reshape(shape)


@cache
def _resizer(size: tuple[int, int], mode: str) -> Callable[[tf.Tensor], tf.Tensor]:
    function = tf.function(lambda image: resize_image(image, size, mode), autograph=False)
    return function.get_concrete_function(tf.TensorSpec([None, None, 3], tf.uint8))
