"""Mistakes in a Keras user's model, loss or data that would otherwise train quietly and wrongly."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dgtf.errors import InputError, suggest
from dgtf.networks.classifier import Classifier
from dgtf.stepping.batch import Batch

_CROSS_ENTROPIES = {
    "sparse_categorical_crossentropy": keras.losses.SparseCategoricalCrossentropy,
    "categorical_crossentropy": keras.losses.CategoricalCrossentropy,
}


def loss_on_logits(loss: Any) -> Any:
    """`loss`, but Keras's cross-entropies by name are made to take logits, not probabilities."""
    name = getattr(loss, "__name__", loss or "sparse_categorical_crossentropy")
    if isinstance(name, str) and name in _CROSS_ENTROPIES:
        return _CROSS_ENTROPIES[name](from_logits=True)
    if isinstance(loss, keras.Loss) and not loss.get_config().get("from_logits", True):
        raise InputError(f"The classifier gives logits: pass {type(loss).__name__}(from_logits=True).")
    return loss


def check_first_batch(data: Any, num_domains: int | None, *, balanced: bool) -> None:
    """Checks what a compiled step cannot: XLA drops assertions."""
    if not isinstance(data, tf.data.Dataset):
        return
    for first in data.take(1):
        domains = Batch.unpack(first).domains.numpy()
        if num_domains is None:
            return
        if domains.min() < 0 or domains.max() >= num_domains:
            raise InputError(
                f"Domains must be numbered 0 to {num_domains - 1}; the first batch has {np.unique(domains)}."
            )
        counts = np.bincount(domains, minlength=num_domains)
        if balanced and len(set(counts)) > 1:
            raise InputError(
                f"This method needs equally many images from each domain in every batch; the first has {counts}. "
                "Batch each domain by itself, with drop_remainder=True, and concatenate the batches."
            )


def feature_maps(classifier: Classifier, chosen: Sequence[str] = (), *, or_tokens: bool = False) -> list[str]:
    """The stages that give feature maps. It is an error if there are none, or `chosen` has others.

    With `or_tokens`, a transformer's sequences of tokens count as its maps.
    """
    maps, tokens = (
        [name for name, shape in classifier.feature_shapes.items() if len(shape) == rank] for rank in (3, 2)
    )
    if tokens and not maps and not or_tokens:
        raise InputError(
            "This method works on a convolutional network's feature maps, and this classifier's stages give tokens. "
            "Choose a backbone such as resnet18, or a method such as ERM, MixStyle or AugLearn."
        )
    maps = maps or tokens
    if not maps:
        raise InputError(
            "This method works on feature maps inside the classifier. Name the layers that give them: "
            "dgtf.Classifier.from_model(model, cuts=[...])."
        )
    for name in chosen:
        if name not in maps:
            raise InputError(f"No stage '{name}' gives a feature map. {suggest(name, maps)}")
    return maps


def warn_if_frozen(classifier: Classifier, stage: str, loss: str) -> None:
    if not any(each.trainable_weights for each in classifier.stages_up_to(stage)):
        message = f"{loss} acts on the stages up to '{stage}', and they are all frozen. Freeze fewer (train.freeze)."
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def early_stages(classifier: Classifier, chosen: Sequence[str] = (), *, or_tokens: bool = False) -> list[str]:
    """The `chosen` stages, or else the first three maps, short of the last one unless it is alone."""
    maps = feature_maps(classifier, chosen, or_tokens=or_tokens)
    return list(chosen) or (maps[:-1] or maps)[:3]
