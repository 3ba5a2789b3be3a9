"""What the light networks and the paper's each bring to VDN's one step."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import tensorflow as tf

from dgtf.augment.noise import Noise

Size = tuple[int, int]


@dataclass(frozen=True)
class Design:
    style_encoder: Callable[[Size, int, int], keras.Model]
    generator: Callable[[Size, tuple[int, ...], int, int], keras.Model]
    image_critic: Callable[[Size, int, int], keras.Model]
    content_critic: Callable[[int, int], keras.Model]
    codes_and_prior: Callable[[tf.Tensor, Noise], tuple[tf.Tensor, tf.Tensor]]  # The two sides that Dc tells apart.

    least_side: int  # Of the smallest content that G can draw from.
    style_size: int
    style_share: float  # Ed's width over G's.

    generator_optimizer: Callable[[], keras.Optimizer]
    critic_optimizer: Callable[[], keras.Optimizer]
    pixel_distance: Callable[[tf.Tensor], tf.Tensor]  # From the errors.
    pixel_weight: float  # Within a perceptual `rec`, which is nearly blind to tone.
    restyle_weight: float  # The paper has no such loss.
    compared_share: Callable[[int], float]  # Of a batch, for `rec` and `restyle`, by the images' shorter side.
    critic_every: int
    penalises_slope: bool  # Whether Dx has an R1 penalty.
    remedy: str  # For a G that does not learn.
