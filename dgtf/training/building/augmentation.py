"""The layers that a recipe's `[data]` keys stand for, and a picture of what they do."""

import keras
import numpy as np
from PIL import Image

from dgtf.augment.appearance import AmplitudeMix, NegateChannels, RandomConvolution
from dgtf.augment.colour import ColourJitter, StainJitter
from dgtf.augment.geometry import RandomBlur, RandomCrop, RandomFlip, RandomQuarterTurn, RandomResizedCrop
from dgtf.data.batches import Examples
from dgtf.data.opening import open_data
from dgtf.data.pixels.scaling import find_scale
from dgtf.data.pixels.sheets import contact_sheet
from dgtf.data.protocol import select_sources
from dgtf.errors import InputError
from dgtf.recipe.schema import DataSettings, Recipe

_IMAGES, _DRAWS, _CELL = 9, 6, 96


def geometry(data: DataSettings) -> list[keras.Layer]:
    """A method's `augment`, in order."""
    layers = [RandomCrop(*data.image_size)] if data.size_before_crop != data.image_size else []
    layers += [RandomResizedCrop(data.crop_area)] if data.crop_area < 1 else []
    layers += [RandomFlip()] if data.flip else []
    layers += [keras.layers.RandomFlip("vertical")] if data.flip_vertical else []
    return layers + ([RandomQuarterTurn()] if data.quarter_turns else [])


def appearance(data: DataSettings) -> list[keras.Layer]:
    """A method's `perturb`, in order."""
    wanted = [
        (StainJitter, data.stain_jitter),
        (ColourJitter, data.colour_jitter),
        (keras.layers.RandomGrayscale, data.grey),
        (RandomBlur, data.blur),
        (AmplitudeMix, data.amplitude_mix),
        (lambda _: NegateChannels(), data.negate_channels),
        (RandomConvolution, data.random_convolution),
    ]
    return [layer(strength) for layer, strength in wanted if strength]


def preview(recipe: Recipe) -> Image.Image:
    """Training images of each source in turn, as evaluation would give them to the model, above some draws."""
    data, random = recipe.data, np.random.default_rng(recipe.train.seed)
    sources = select_sources(open_data(data.path, data.dataset), data)
    by_domain = [random.permutation(np.flatnonzero(sources.train.domains == name)) for name in sources.domains]
    rows = sources.train[np.array([each[turn] for turn in range(_IMAGES) for each in by_domain if turn < len(each)])]
    scale = find_scale(sources.train)
    plain, large = (
        Examples.load(rows[np.arange(min(len(rows), _IMAGES))], sources.classes, size, data.resize, scale)
        for size in (data.image_size, data.size_before_crop)
    )
    if not len(plain):
        raise InputError(f"None of the sampled images in {rows.root} can be read. Run `dgtf data check`.")
    keras.utils.set_random_seed(recipe.train.seed)
    layers, sheet = geometry(data) + appearance(data), {"as tested": next(plain.in_order())}
    for draw in range(1, _DRAWS + 1):
        images = next(large.in_order()).astype(np.float32)
        for layer in layers:
            images = layer(images, training=True)
        sheet[f"draw {draw}"] = np.asarray(images)
    return contact_sheet(
        sheet,
        _CELL,
        [f"{domain}: {label}" for domain, label in zip(plain.index.domains, plain.index.labels, strict=True)],
    )
