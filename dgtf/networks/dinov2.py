"""DINOv2 (Oquab et al., 2023) as a staged classifier.

KerasHub reads the weights, and Keras's own layers take them over. KerasHub's cannot be cut between blocks, take only
square images, and resample their trained positions each time that they are saved.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from dgtf.errors import InputError
from dgtf.networks.classifier import Classifier
from dgtf.networks.presets import imagenet_normalisation, keras_hub_backbone, logits_layer
from dgtf.networks.tokens import LayerScale, PatchDropout, Tokens
from dgtf.networks.transformer import SelfAttention, TokenDense, TokenNorm
from dgtf.settings.models import DINOv2Settings

_PATCH = 14
_ARCHITECTURE = {"patch_size": _PATCH, "num_register_tokens": 0, "use_swiglu_ffn": False}
_SMALL = {"num_layers": 12, "hidden_dim": 384, "num_heads": 6, "intermediate_dim": 1536}


def dinov2(settings: DINOv2Settings, *, image_size: tuple[int, int], class_names: Sequence[str]) -> Classifier:
    """Its stages are "patches", and then "block1" onwards. The last block gives the class token alone."""
    if any(side % _PATCH for side in image_size):
        nearest = [max(round(side / _PATCH), 1) * _PATCH for side in image_size]
        raise InputError(f"DINOv2 cuts images into patches of {_PATCH} pixels: set data.image_size to {nearest}.")
    backbone = keras_hub_backbone("DINOV2Backbone", settings, _ARCHITECTURE, _SMALL)
    images = keras.Input((*image_size, 3))
    x = _embed(imagenet_normalisation()(images), backbone.embeddings)
    x = (
        PatchDropout(settings.patch_dropout, name="patches")
        if settings.patch_dropout
        else layers.Identity(name="patches")
    )(x)
    blocks = [f"block{number}" for number in range(1, backbone.num_layers + 1)]
    for name, block in zip(blocks[:-1], backbone.encoder.layers, strict=False):
        x = _block(x, block, name)
    x = _block(x, backbone.encoder.layers[-1], None)
    x = _take_over(backbone.layernorm, _norm(blocks[-1]), x[:, 0])
    model = keras.Model(images, logits_layer(len(class_names))(x))
    return Classifier.from_model(model, ["patches", *blocks], class_names=class_names)


def _embed(images: Any, source: Any) -> Any:
    patches = _take_over(source.patch_embeddings, layers.Conv2D(source.hidden_dim, _PATCH, _PATCH), images)
    first, grid = np.split(source.position_embeddings.numpy(), [1], axis=1)
    side = round(np.sqrt(grid.shape[1]))
    grid = tf.image.resize(grid.reshape(1, side, side, -1), patches.shape[1:3], "bicubic").numpy()
    tokens = Tokens()
    x = tokens(patches)
    tokens.set_weights([source.cls_token.numpy() + first, grid.reshape(1, -1, source.hidden_dim)])
    return x


def _block(x: Any, source: Any, name: str | None) -> Any:
    """Without a `name` it is the last, where only the class token's outcome matters: that spares most of its work."""
    queries = keys = _take_over(source.norm1, _norm(), x)
    if name is None:
        x, queries = x[:, :1], queries[:, :1]
    attention = SelfAttention(source.num_heads, source.hidden_dim // source.num_heads)
    branch = _take_over(source.attention, attention, queries, keys)
    x = layers.Add()([x, _take_over(source.layer_scale1, LayerScale(), branch)])
    branch = _take_over(source.norm2, _norm(), x)
    branch = _take_over(source.mlp.fc1, TokenDense(source.intermediate_dim, "gelu"), branch)
    branch = _take_over(source.mlp.fc2, TokenDense(source.hidden_dim), branch)
    return layers.Add(name=name)([x, _take_over(source.layer_scale2, LayerScale(), branch)])


def _norm(name: str | None = None) -> keras.Layer:
    return TokenNorm(epsilon=1e-6, name=name)


def _take_over(source: keras.Layer, layer: keras.Layer, *inputs: Any) -> Any:
    """`layer(*inputs)`, with the weights of `source`."""
    output = layer(*inputs)
    layer.set_weights(source.get_weights())
    return output
