"""The networks of the light design: an Ed, G, Dx and Dc that learn in a few hundred steps."""

import math
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from dgtf.augment.noise import Noise
from dgtf.augment.palette import palette, planes
from dgtf.methods.vdn.design import Design
from dgtf.methods.vdn.layers import LeakyReLU, Stateless, bounded, conv, doublings, image_input, resampled
from dgtf.methods.vdn.losses import channel_statistics, root_mean_square, spatial_mean

_SMALL_SIDE = 64
_COLOUR_NUMBERS = 15


def style_encoder(size: tuple[int, int], style_size: int, width: int) -> keras.Model:
    """The code starts with the image's `ColourStatistics`, and `style_size` learned numbers follow."""
    dtype = keras.config.floatx()
    images, x = image_input(size)
    colours = ColourStatistics(dtype=dtype)(x)
    x = conv(layers.ReLU()(_embed_patches(x, width)), 2 * width, 3, stride=2, activation="relu")
    texture = layers.Dense(style_size)(layers.GlobalAveragePooling2D()(x))
    return keras.Model(images, layers.Concatenate(dtype=dtype)([colours, texture]), name="style_encoder")


def generator(
    size: tuple[int, int], content_shape: tuple[int, ...], style_size: int, width: int, largest_patch: int = 4
) -> keras.Model:
    """Works on coarse maps, and only at the end unfolds each position into a patch of pixels.

    Each place in a patch has weights of its own, so large patches show as a grid.
    """
    content, style = keras.Input(content_shape), keras.Input((_COLOUR_NUMBERS + style_size,))
    hidden = layers.Dense(128, activation="relu")(layers.Dense(128, activation="relu")(style))

    def from_style(count: int) -> Any:
        return layers.Dense(count, kernel_initializer="zeros")(hidden)

    def styled(x: Any) -> Any:
        return Modulate()(x, from_style(2 * x.shape[-1]))

    def block(x: Any) -> Any:
        return layers.Add()([x, conv(layers.ReLU()(styled(x)), x.shape[-1], 3)])

    x, side = block(block(conv(StandardiseMaps()(content), width, 3))), 2 ** doublings(content_shape, size)
    while side > largest_patch:
        x, side = block(conv(layers.UpSampling2D()(x), math.ceil(x.shape[-1] / 2), 3)), side // 2
    faint = keras.initializers.RandomNormal(stddev=0.003)
    patches = layers.Conv2D(3 * side**2, 3, padding="same", use_bias=False, kernel_initializer=faint)(styled(x))
    pixels = Paint(dtype=keras.config.floatx())(patches, from_style(3), style)
    return keras.Model([content, style], resampled(pixels, size), name="generator")


def image_critic(size: tuple[int, int], num_domains: int, width: int) -> keras.Model:
    """Gives the whole image one score: a domain need not show in every patch, such as a blank one."""
    images, x = image_input(size)
    x = LeakyReLU()(_embed_patches(x, 2 * width))
    for factor in (2, 4):
        x = LeakyReLU()(conv(x, factor * width, 3, stride=2))
    pooled = layers.GlobalAveragePooling2D(keepdims=True)(x)
    return keras.Model(images, conv(pooled, num_domains, 1), name="image_critic")


def content_critic(channels: int, num_domains: int) -> keras.Model:
    """It standardises the codes, so that shrinking them hides nothing, and its score is bounded."""
    dtype = keras.config.floatx()
    pairs = keras.Input((channels + num_domains,))
    x = layers.Dense(64, activation="relu", dtype=dtype)(StandardiseBatch(dtype=dtype)(pairs[:, :channels]))
    score = layers.Dot(1, dtype=dtype)([layers.Dense(num_domains, dtype=dtype)(x), pairs[:, channels:]])
    return keras.Model(pairs, bounded(score), name="content_critic")


def codes_and_prior(codes: tf.Tensor, _: Noise) -> tuple[tf.Tensor, tf.Tensor]:
    """Against their own mixture, the codes' divergence is the information that they hold about the domain."""
    # Their length is fixed, or the encoder could outrun the critic by growing them.
    codes = tf.math.l2_normalize(codes, axis=1) * codes.shape[1] ** 0.5
    # Both sides keep their gradient. With one held constant, Ec would forever shift all codes, which changes nothing.
    return codes, codes


def compared_share(side: int) -> float:
    """Each position of a map teaches G, so a few photographs are enough: a quarter at 112 px, an eighth at 224."""
    return 28 / side if side > _SMALL_SIDE else 1.0


DESIGN = Design(
    style_encoder,
    generator,
    image_critic,
    content_critic,
    codes_and_prior,
    least_side=14,  # From 8x8 maps, swaps come out striped.
    style_size=16,
    style_share=1 / 3,
    generator_optimizer=partial(keras.optimizers.Adam, 3e-3, beta_1=0.8),
    critic_optimizer=partial(keras.optimizers.Adam, 1e-3, beta_1=0.5),  # As fast as a new G, they drive it to blanks.
    pixel_distance=root_mean_square,
    pixel_weight=0.3,
    restyle_weight=0.5,
    compared_share=compared_share,
    critic_every=1,
    penalises_slope=False,
    remedy="Lower method.gan_weight, or raise method.warmup_steps.",
)


def _embed_patches(x: Any, filters: int) -> Any:
    """A first layer that is cheap on a photograph, and still sees every pixel."""
    side = 4 if min(x.shape[1:3]) > _SMALL_SIDE else 2
    return layers.Conv2D(filters, side, side)(x)


class ColourStatistics(Stateless):
    """An image's mean colour (3 numbers), a root of its colours' covariance (9), and each channel's skew (3).

    The skew tells light on dark from dark on light.
    """

    def call(self, x: tf.Tensor) -> tf.Tensor:
        pixels = planes(tf.stop_gradient(x))
        mean, root = palette(pixels)
        centred, variances = pixels - mean, tf.reduce_sum(tf.square(root), 2)
        skew = tf.reduce_mean(tf.square(centred) * centred, 2) / variances**1.5
        rows = tf.reshape(tf.linalg.matrix_transpose(root), [-1, 9])
        return tf.concat([mean[..., 0], rows, tf.tanh(skew / 2)], axis=1)


class Paint(Stateless):
    """Unfolds patches of whitened pixels into RGB in 0..255, in the style's colours. A grey style gives grey."""

    def call(self, patches: tf.Tensor, offset: tf.Tensor, style: tf.Tensor) -> tf.Tensor:
        _, height, width, values = patches.shape
        count, root = values // 3, 127.5 * tf.reshape(style[:, 3:12], [-1, 3, 3])
        ground = 127.5 * (style[:, None, :3] + 1) + offset[:, None] @ root
        # Places in the patch that differed in their means would show as a grid.
        whitened = tf.reshape(patches - spatial_mean(patches), [-1, height * width * count, 3])
        pixels = tf.reshape(whitened @ root, [-1, height, width, values]) + tf.tile(ground, [1, 1, count])[:, None]
        pixels = tf.clip_by_value(pixels, 0, 255)
        return tf.nn.depth_to_space(pixels, round(count**0.5)) if count > 1 else pixels


class StandardiseMaps(Stateless):
    """Instance norm, which takes the plainest part of the style out of the content."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        mean, deviation = channel_statistics(x)
        return (x - mean) * (1 / deviation)


class StandardiseBatch(Stateless):
    def call(self, x: tf.Tensor) -> tf.Tensor:
        mean, variance = tf.nn.moments(x, 0)
        return (x - mean) * tf.math.rsqrt(variance + 1e-2)


class Modulate(Stateless):
    """A scale around 1, and a shift, for each sample and channel."""

    def call(self, x: tf.Tensor, scale_and_shift: tf.Tensor) -> tf.Tensor:
        scale, shift = tf.split(scale_and_shift[:, None, None], 2, axis=-1)
        return x * (1 + scale) + shift
