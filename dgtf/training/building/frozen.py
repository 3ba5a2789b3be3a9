"""Frozen stages give an image the same features at every step, so those are computed once."""

import logging
import math
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from dgtf import files, progress
from dgtf.data.batches import Examples
from dgtf.evaluation.inference import on_arrays
from dgtf.keras_internals import seed_states
from dgtf.methods.erm import ERM
from dgtf.networks.classifier import Classifier
from dgtf.recipe.schema import Recipe
from dgtf.stepping.batch import Batch
from dgtf.stepping.method import Losses

log = logging.getLogger(__name__)


class ERMOnFeatures(ERM):
    """Its batches hold the output of `stage` in place of images."""

    def __init__(self, classifier: Classifier, stage: str, **kwargs: Any) -> None:
        super().__init__(classifier, **kwargs)
        self.stage = stage

    def compute_losses(self, batch: Batch) -> Losses:
        logits = self(batch.images, training=True)
        return Losses({"task": self.task_loss(batch, logits)}, logits)

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        features = inputs["images"] if isinstance(inputs, dict) else inputs
        return self.classifier.after(self.stage, features, training=training)


def is_worth_storing(recipe: Recipe, classifier: Classifier, images: int) -> bool:
    """Whether training on unvaried images would compute the same features again, and the disk has room for them."""
    train = recipe.train
    if not train.freeze or recipe.method.name != "erm" or train.steps * train.batch_size <= images:
        return False
    shape = classifier.feature_shapes[train.freeze]
    if None in shape or any(map(seed_states, classifier.stages_up_to(train.freeze))):
        return False
    needed = 4 * images * math.prod(shape)
    if needed > shutil.disk_usage(files.cache_folder("features")).free / 2:
        log.warning("The frozen features need %.0f GB in DGTF_CACHE, so each step computes its own.", needed / 1e9)
        return False
    return True


class StoredFeatures:
    """Stands in for decoded images. Its file has no name, so it goes when the process does."""

    dtype = np.float32

    def __init__(self, examples: Examples, compute: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> None:
        self.shape = shape
        with tempfile.TemporaryFile(dir=files.cache_folder("features")) as file:
            with progress.task("Computing frozen features", len(examples)) as advance:
                for images in examples.in_order():
                    file.write(compute(images).astype(self.dtype).tobytes())
                    advance(len(images))
            file.flush()
            self._rows = np.memmap(file, self.dtype, "r", shape=(len(examples), *shape))

    def read(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._rows[rows])


def with_features(examples: Examples, classifier: Classifier, stage: str) -> Examples:
    compute = on_arrays(partial(classifier.up_to, stage), classifier, examples.images.shape, examples.images.dtype)
    stored: Any = StoredFeatures(examples, compute, classifier.feature_shapes[stage])
    return replace(examples, images=stored)
