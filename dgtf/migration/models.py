"""VDN and AugLearn as releases up to 0.2.0 saved them. They answer and draw as they did, and train no further."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, NoReturn, Self

import keras
import tensorflow as tf
from keras import layers

from dgtf.augment.noise import Noise
from dgtf.errors import InputError
from dgtf.methods.auglearn import spectra
from dgtf.methods.auglearn.method import AugLearn
from dgtf.methods.auglearn.settings import AugLearnSettings
from dgtf.methods.vdn import light, paper
from dgtf.methods.vdn.design import Design, Size
from dgtf.methods.vdn.layers import (
    AdaIN,
    LeakyReLU,
    Stateless,
    adain_block,
    conv,
    doublings,
    image_input,
    image_output,
    join_tiled,
    resampled,
)
from dgtf.methods.vdn.method import VDN
from dgtf.methods.vdn.settings import VDNSettings
from dgtf.migration.recipes import LAST_RELEASE
from dgtf.stepping.method import Method

_MAPS = 4


class _Retired(Method):
    def train_step(self, data: Any) -> NoReturn:
        raise InputError(
            f"This model has a design that {LAST_RELEASE} was the last to train. "
            "Go on with that release, or give its `classifier` to a new method."
        )

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Without the settings that only training read."""
        shared = ("classifier", "augment", "perturb", "num_domains", "seed", "total_steps")
        kept = {*shared, *cls.Settings.model_fields}
        return super().from_config({key: value for key, value in config.items() if key in kept})


class _VDNSettings(VDNSettings):
    networks: Literal["light", "paper", "compact", "guided"]  # type: ignore[assignment]
    reconstruction: str  # type: ignore[assignment]
    generator_width: int
    style_size: int
    style_width: int


@keras.saving.register_keras_serializable("dgtf", "VDN")
class RetiredVDN(_Retired, VDN):
    Settings: ClassVar[Any] = _VDNSettings
    settings: _VDNSettings

    @property
    def design(self) -> Design:
        if self.settings.networks != "light":
            return paper.DESIGN
        side = self.classifier.image_size[0]  # It split at stride 4, and unfolded patches of any size.
        return replace(light.DESIGN, least_side=side // 4, generator=partial(light.generator, largest_patch=side))

    def drawing_networks(self, size: Size, content_shape: tuple[int, ...]) -> tuple[keras.Model, ...]:
        settings, design = self.settings, self.design
        style_encoder, generator, image_critic = {
            "compact": (_compact_style_encoder, _compact_generator, _compact_critic),
            "guided": (_compact_style_encoder, _guided_generator, _compact_critic),
        }.get(settings.networks, (design.style_encoder, design.generator, design.image_critic))
        width = settings.generator_width or content_shape[-1] + settings.style_size
        return (
            style_encoder(size, settings.style_size, settings.style_width),
            generator(size, content_shape, settings.style_size, width),
            image_critic(size, self.num_domains or 0, settings.critic_width),
        )

    def draw(self, images: tf.Tensor, style: tf.Tensor) -> tf.Tensor:
        if self.settings.networks != "guided":
            return super().draw(images, style)
        return self.generator([self.encode_content(images), style, tf.cast(images, self.dtype)])


def _compact_style_encoder(size: Size, style_size: int, width: int) -> keras.Model:
    images, x = image_input(size)
    moments = layers.Dense(style_size)(ColourMoments(dtype=keras.config.floatx())(x))
    for factor in (1, 2, 2):
        x = conv(x, factor * width, 3, stride=2, activation="relu")
    texture = layers.Dense(style_size)(layers.GlobalAveragePooling2D()(x))
    return keras.Model(images, layers.Add()([moments, texture]), name="style_encoder")


def _compact_generator(size: Size, content_shape: tuple[int, ...], style_size: int, width: int) -> keras.Model:
    content, style = keras.Input(content_shape), keras.Input((style_size,))
    maps, hidden = _maps(content, style, size, width)
    coloured = Palette()(maps, layers.Dense(3 * (_MAPS + 1))(hidden))
    return keras.Model([content, style], image_output(coloured, size), name="generator")


def _guided_generator(size: Size, content_shape: tuple[int, ...], style_size: int, width: int) -> keras.Model:
    content, style = keras.Input(content_shape), keras.Input((style_size,))
    images, x = image_input(size)
    maps, hidden = _maps(AdaIN()(content), style, size, width)
    maps = layers.Concatenate()([BrightnessAndOutlines(dtype=keras.config.floatx())(x), resampled(maps, size)])
    coloured = Palette()(maps, layers.Dense(3 * (maps.shape[-1] + 1))(hidden))
    return keras.Model([content, style, images], image_output(coloured, size), name="generator")


def _maps(content: Any, style: Any, size: Size, width: int) -> tuple[Any, Any]:
    hidden = layers.Dense(2 * width, activation="relu")(layers.Dense(2 * width, activation="relu")(style))
    x = adain_block(conv(join_tiled(content, style), width, 1), hidden)
    remaining = doublings(content.shape[1:], size)
    for _ in range(remaining - 1):
        x = PixelShuffle()(conv(x, 4 * max(x.shape[-1] // 2, _MAPS), 3, activation="relu"))
    return PixelShuffle()(conv(x, 4 * _MAPS, 3)) if remaining else conv(x, _MAPS, 3), hidden


def _compact_critic(size: Size, num_domains: int, width: int) -> keras.Model:
    images, x = image_input(size)
    for factor in (1, 2, 4):
        x = LeakyReLU()(conv(x, factor * width, 4, stride=2))
    pooled = layers.GlobalAveragePooling2D(keepdims=True)(x)
    return keras.Model(images, conv(pooled, num_domains, 1), name="image_critic")


class PixelShuffle(Stateless):
    """Trades four channels for twice the height and width."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.depth_to_space(x, 2)


class ColourMoments(Stateless):
    """Each channel's mean, deviation and skew. The skew tells light on dark from dark on light."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        pixels = tf.transpose(tf.reshape(x, [-1, x.shape[1] * x.shape[2], 3]), [0, 2, 1])
        mean = tf.reduce_mean(pixels, 2)
        centred = pixels - mean[..., None]
        deviation = tf.sqrt(tf.reduce_mean(tf.square(centred), 2) + 1e-3)
        skew = tf.reduce_mean(tf.square(centred) * centred, 2) / deviation**3
        return tf.concat([mean, deviation, tf.tanh(skew)], axis=1)


class Palette(Stateless):
    """Turns maps into RGB by each sample's own matrix, whose last row is the background."""

    def call(self, maps: tf.Tensor, colours: tf.Tensor) -> tf.Tensor:
        _, height, width, count = maps.shape
        colours = tf.reshape(colours, [-1, count + 1, 3])
        pixels = tf.reshape(maps, [-1, height * width, count]) @ colours[:, :-1] + colours[:, -1:]
        return tf.reshape(pixels, [-1, height, width, 3])


class BrightnessAndOutlines(Stateless):
    """Two colourless maps at a fixed contrast: an image's brightness, and how steeply it changes."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        grey = tf.tensordot(x, tf.constant([0.299, 0.587, 0.114], x.dtype), 1)
        padded = tf.pad(grey, [[0, 0], [1, 1], [1, 1]], "SYMMETRIC")
        down, across = padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1], padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]
        maps = tf.stack([grey, tf.sqrt(tf.square(down) + tf.square(across) + 1e-4)], axis=1)
        centred = maps - tf.reduce_mean(maps, [2, 3], keepdims=True)
        gain = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), [2, 3], keepdims=True) + 1e-4)
        return tf.transpose(centred * gain, [0, 2, 3, 1])


class _AugLearnSettings(AugLearnSettings):
    whiten: bool = False
    residual: bool = False
    restrained: bool = True
    recolour: bool = False


@keras.saving.register_keras_serializable("dgtf", "AugLearn")
class RetiredAugLearn(_Retired, AugLearn):
    Settings = _AugLearnSettings

    def create_networks(self) -> None:
        self.augmenter = _Augmenter(self.settings)


class _Augmenter(keras.Model):
    def __init__(self, settings: Any) -> None:
        super().__init__(name="augmenter", dtype=keras.config.floatx())
        self.settings, self.noise = settings, Noise()
        self.down, self.bottom, self.top = self._block(3, 8), self._block(8, 16), self._block(8, 8)
        self.up = layers.Conv2DTranspose(8, 3, strides=2, padding="same", dtype=self.dtype)
        self.to_rgb = layers.Conv2D(3, 1, dtype=self.dtype)
        self.up.build((None, None, None, 16))
        self.to_rgb.build((None, None, None, 8))
        self.built = True

    def _block(self, inputs: int, filters: int) -> keras.Sequential:
        pair = [layers.Conv2D(filters, 3, padding="same", activation="relu", dtype=self.dtype) for _ in range(2)]
        return keras.Sequential([keras.Input((None, None, inputs)), *pair])

    def unet(self, x: tf.Tensor) -> tf.Tensor:
        skip = self.down(x)
        deep = self.up(self.bottom(tf.nn.max_pool2d(skip, 2, 2, "SAME")))
        if self.settings.restrained:
            deep = tf.nn.avg_pool2d(deep, 2, 1, "SAME")
        return self.to_rgb(self.top(skip + deep[:, : x.shape[1], : x.shape[2]]))

    def call(self, images: tf.Tensor) -> tf.Tensor:
        settings, x = self.settings, tf.cast(images, self.dtype) / 127.5 - 1
        if settings.space == "frequency":
            gains = spectra.whitening_gains(x.shape[1], x.shape[2]) if settings.whiten else 1.0
            drawn = spectra.inverse_dct(self.unet(spectra.dct(x) * gains) / gains)
        else:
            drawn = self.unet(x)
        if settings.recolour:
            drawn = tf.einsum("bhwc,bcd->bhwd", drawn, self.noise.normal([tf.shape(x)[0], 3, 3]))
        if settings.restrained:
            centred = drawn - tf.reduce_mean(drawn, [1, 2], keepdims=True)
            drawn = tf.tanh(0.7 * centred * tf.math.rsqrt(tf.reduce_mean(centred**2, [1, 2], keepdims=True) + 1e-4))
        if settings.residual:
            drawn = (x + drawn) / 2 if settings.restrained else x + drawn
        return (drawn + 1) * 127.5
