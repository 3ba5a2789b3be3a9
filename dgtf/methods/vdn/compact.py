"""Small stand-ins for VDN's Ed, G and Dx, which learn to swap styles in a few hundred steps."""

from typing import Any

import keras
from keras import layers

from dgtf.methods.vdn.layers import (
    AdaIN,
    BrightnessAndOutlines,
    ColourMoments,
    LeakyReLU,
    Palette,
    PixelShuffle,
    adain_block,
    conv,
    doublings,
    image_input,
    image_output,
    join_tiled,
    resampled,
)

_MAPS = 4


def style_encoder(size: tuple[int, int], style_size: int, width: int) -> keras.Model:
    images, x = image_input(size)
    moments = layers.Dense(style_size)(ColourMoments(dtype=keras.config.floatx())(x))
    for factor in (1, 2, 2):
        x = conv(x, factor * width, 3, stride=2, activation="relu")
    texture = layers.Dense(style_size)(layers.GlobalAveragePooling2D()(x))
    return keras.Model(images, layers.Add()([moments, texture]), name="style_encoder")


def generator(size: tuple[int, int], content_shape: tuple[int, ...], style_size: int, width: int) -> keras.Model:
    """Draws a few colourless maps, which the style then colours: shape and colour cannot mix."""
    content, style = keras.Input(content_shape), keras.Input((style_size,))
    maps, hidden = _maps(content, style, size, width)
    coloured = Palette()(maps, layers.Dense(3 * (_MAPS + 1))(hidden))
    return keras.Model([content, style], image_output(coloured, size), name="generator")


def guided_generator(size: tuple[int, int], content_shape: tuple[int, ...], style_size: int, width: int) -> keras.Model:
    """Also colours the content image's own brightness and outlines, which a short run cannot learn to redraw.

    It starts by giving that image in grey, so even its first swaps show their class.
    """
    content, style = keras.Input(content_shape), keras.Input((style_size,))
    images, x = image_input(size)
    maps, hidden = _maps(AdaIN()(content), style, size, width)
    maps = layers.Concatenate()([BrightnessAndOutlines(dtype=keras.config.floatx())(x), resampled(maps, size)])
    palette = layers.Dense(3 * (maps.shape[-1] + 1), kernel_initializer=keras.initializers.RandomNormal(stddev=0.01))
    coloured = Palette()(maps, palette(hidden))
    palette.bias.assign([0.5] * 3 + [0.0] * (palette.units - 3))
    return keras.Model([content, style, images], image_output(coloured, size), name="generator")


def _maps(content: Any, style: Any, size: tuple[int, int], width: int) -> tuple[Any, Any]:
    """The drawn maps, and the style as their layers see it."""
    hidden = layers.Dense(2 * width, activation="relu")(layers.Dense(2 * width, activation="relu")(style))
    x = adain_block(conv(join_tiled(content, style), width, 1), hidden)
    remaining = doublings(content.shape[1:], size)
    for _ in range(remaining - 1):
        x = PixelShuffle()(conv(x, 4 * max(x.shape[-1] // 2, _MAPS), 3, activation="relu"))
    return PixelShuffle()(conv(x, 4 * _MAPS, 3)) if remaining else conv(x, _MAPS, 3), hidden


def image_critic(size: tuple[int, int], num_domains: int, width: int) -> keras.Model:
    """Gives the whole image one score: a domain need not show in every patch, such as a blank one."""
    images, x = image_input(size)
    for factor in (1, 2, 4):
        x = LeakyReLU()(conv(x, factor * width, 4, stride=2))
    pooled = layers.GlobalAveragePooling2D(keepdims=True)(x)
    return keras.Model(images, conv(pooled, num_domains, 1), name="image_critic")
