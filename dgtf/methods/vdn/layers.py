"""The building blocks of VDN's networks that Keras lacks."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

_LARGEST_SCORE = 3.0


def conv(x: Any, filters: int, size: int, stride: int = 1, activation: str | None = None) -> Any:
    """A convolution padded evenly on all sides: with a stride, Keras's "same" is lopsided."""
    if stride == 1:
        return layers.Conv2D(filters, size, padding="same", activation=activation)(x)
    return layers.Conv2D(filters, size, stride, activation=activation)(layers.ZeroPadding2D((size - 1) // 2)(x))


def image_input(size: tuple[int, int]) -> tuple[Any, Any]:
    """An input for RGB in 0..255, and the same in -1..1."""
    images = keras.Input((*size, 3))
    return images, layers.Rescaling(1 / 127.5, -1, dtype=keras.config.floatx())(images)


def image_output(x: Any, size: tuple[int, int]) -> Any:
    """RGB in 0..255 from unbounded values, at `size`."""
    # In bfloat16, tanh rounds to 1 from 3.5 on. Its slope is then zero, and a generator that overshoots stays blank.
    squashed = layers.Activation("tanh", dtype=keras.config.floatx())(x)
    return resampled(layers.Rescaling(127.5, 127.5, dtype=keras.config.floatx())(squashed), size)


def bounded(score: Any) -> Any:
    """Dc's score. Without a bound Ec and Dc race each other, and `reg` grows until the classifier is at chance."""
    dtype = keras.config.floatx()
    return layers.Rescaling(_LARGEST_SCORE, dtype=dtype)(layers.Activation("softsign", dtype=dtype)(score))


def resampled(x: Any, size: tuple[int, int]) -> Any:
    """Strides that do not divide the image leave it a few pixels off. `resize` lacks AugLearn's second derivative."""
    for axis, length in enumerate(size, start=1):
        if x.shape[axis] != length:
            x = Resample(axis, length, dtype=keras.config.floatx())(x)
    return x


def doublings(content_shape: tuple[int, ...], size: tuple[int, int]) -> int:
    """How often the content's map must double to come nearest to the image's size."""
    return max(0, round(np.log2(size[0] / content_shape[0])))


def adain_block(x: Any, style: Any) -> Any:
    """A residual block whose two instance norms take their scale and shift from `style`."""
    channels = x.shape[-1]
    branch = AdaIN()(conv(x, channels, 3), layers.Dense(2 * channels)(style))
    branch = conv(layers.ReLU()(branch), channels, 3)
    return layers.Add()([x, AdaIN()(branch, layers.Dense(2 * channels)(style))])


def join_tiled(content: Any, style: Any) -> Any:
    height, width = content.shape[1:3]
    tiled = layers.Reshape((height, width, style.shape[-1]))(layers.RepeatVector(height * width)(style))
    return layers.Concatenate()([content, tiled])


class Stateless(layers.Layer):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.built = True


class LeakyReLU(Stateless):
    """With slope 0.2. After a convolution, Keras's own makes TensorFlow's graph optimizer give up."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        leak = 0.2 * x
        return leak + 4 * tf.nn.relu(leak)


class AdaIN(Stateless):
    """Instance norm; then, if given, a scale around 1 and a shift for each sample and channel."""

    def call(self, x: tf.Tensor, scale_and_shift: tf.Tensor | None = None) -> tf.Tensor:
        wide = ops.cast(x, self.dtype)
        centred = wide - tf.reduce_mean(wide, [1, 2], keepdims=True)
        gain = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), [1, 2], keepdims=True) + 1e-5)
        if scale_and_shift is None:
            return ops.cast(centred * gain, x.dtype)
        scale, shift = tf.split(ops.cast(scale_and_shift, self.dtype)[:, None, None], 2, axis=-1)
        return ops.cast(centred * (gain * (1 + scale)) + shift, x.dtype)


class Resample(Stateless):
    """Nearest-neighbour resizing along one axis."""

    def __init__(self, axis: int, length: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis, self.length = axis, length

    def call(self, x: tf.Tensor) -> tf.Tensor:
        nearest = (np.arange(self.length) + 0.5) * x.shape[self.axis] / self.length
        return tf.gather(x, nearest.astype(np.int32), axis=self.axis)


class ReflectAndPool(Stateless):
    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.avg_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT"), 3, 2, "VALID")
