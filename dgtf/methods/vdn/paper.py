"""VDN's auxiliary networks as the paper's Tables 8 to 11 give them, with their widths as arguments."""

from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from dgtf.augment.noise import Noise, batch_size
from dgtf.methods.vdn.design import Design
from dgtf.methods.vdn.layers import (
    AdaIN,
    LeakyReLU,
    ReflectAndPool,
    adain_block,
    bounded,
    conv,
    doublings,
    image_input,
    image_output,
    join_tiled,
)
from dgtf.methods.vdn.losses import mean_absolute


def style_encoder(size: tuple[int, int], style_size: int, width: int) -> keras.Model:
    """Ed, Table 8, at width 64."""
    images, x = image_input(size)
    x = conv(x, width, 7, activation="relu")
    for factor in (2, 4, 4):
        x = conv(x, factor * width, 4, stride=2, activation="relu")
    style = layers.Dense(style_size)(layers.GlobalAveragePooling2D()(x))
    return keras.Model(images, style, name="style_encoder")


def generator(size: tuple[int, int], content_shape: tuple[int, ...], style_size: int, width: int) -> keras.Model:
    """G, Table 11, when `width` is the content's channels plus `style_size`."""
    content, style = keras.Input(content_shape), keras.Input((style_size,))
    x = join_tiled(content, style)
    if x.shape[-1] != width:
        x = conv(x, width, 1)
    # Each AdaIN's own projection is the third layer of this MLP.
    hidden = layers.Dense(width, activation="relu")(layers.Dense(width, activation="relu")(style))
    x = adain_block(adain_block(x, hidden), hidden)
    for _ in range(doublings(content_shape, size)):
        x = conv(layers.UpSampling2D()(x), max(x.shape[-1] // 2, 4), 5)
        x = layers.ReLU()(AdaIN()(x))
    return keras.Model([content, style], image_output(conv(x, 3, 5), size), name="generator")


def image_critic(size: tuple[int, int], num_domains: int, width: int) -> keras.Model:
    """Dx, Table 9, at width 64: a score for each patch and domain."""
    images, x = image_input(size)
    x = conv(x, width, 7)
    for factor in (2, 4, 8, 16):
        x = _activation_first_block(_activation_first_block(x, factor * width), factor * width)
        if min(x.shape[1:3]) > 1:
            x = ReflectAndPool()(x)
    return keras.Model(images, conv(LeakyReLU()(x), num_domains, 1), name="image_critic")


def _activation_first_block(x: Any, filters: int) -> Any:
    branch = conv(LeakyReLU()(x), min(x.shape[-1], filters), 3)
    branch = conv(LeakyReLU()(branch), filters, 3)
    return layers.Add()([x if x.shape[-1] == filters else conv(x, filters, 1), branch])


def content_critic(channels: int, num_domains: int) -> keras.Model:
    """Dc, Table 10, up to its activation. In full precision, because its output is exponentiated."""
    dtype = keras.config.floatx()
    x = codes = keras.Input((channels + num_domains,))
    for _ in range(2):
        x = layers.Dropout(0.2, dtype=dtype)(layers.Dense(512, activation="relu", dtype=dtype)(x))
    return keras.Model(codes, bounded(layers.Dense(1, dtype=dtype)(x)), name="content_critic")


def codes_and_prior(codes: tf.Tensor, noise: Noise) -> tuple[tf.Tensor, tf.Tensor]:
    return codes, tf.cast(noise.normal([batch_size(codes), codes.shape[1]]), codes.dtype)


_RMSPROP = partial(keras.optimizers.RMSprop, 5e-5, rho=0.99, epsilon=1e-16)  # PyTorch's, in Keras's terms.
DESIGN = Design(
    style_encoder,
    generator,
    image_critic,
    content_critic,
    codes_and_prior,
    least_side=1,
    style_size=128,
    style_share=1 / 4,
    generator_optimizer=_RMSPROP,
    critic_optimizer=_RMSPROP,
    pixel_distance=mean_absolute,
    pixel_weight=0.0,
    restyle_weight=0.0,
    compared_share=lambda side: 1.0,
    critic_every=5,
    penalises_slope=True,
    remedy='The default, networks = "light", learns in a few hundred steps.',
)
