"""A batch that is too large for memory: refused where that is certain, and explained where it is found out."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import tensorflow as tf

from dgtf.errors import InputError, RunError
from dgtf.networks import hardware
from dgtf.recipe.schema import Recipe
from dgtf.training.hardware import machine


def check_batch(recipe: Recipe, workers: int, feature_shapes: Iterable[tuple[int | None, ...]]) -> None:
    """Counts only what a step must hold. Linux would kill the process without a word, rather than refuse it."""
    values = 3 * math.prod(recipe.data.size_before_crop)
    if not hardware.has_gpu():
        values += sum(math.prod(filter(None, shape)) for shape in feature_shapes)
    needed, total = 4 * values * recipe.train.batch_size // workers, machine.memory_bytes()
    if needed > total:
        raise InputError(
            f"A step needs over {needed / 1e9:,.0f} GB of memory, and there are {total / 1e9:.0f}. {_remedy(recipe)}"
        )


@contextmanager
def explained(recipe: Recipe) -> Iterator[None]:
    try:
        yield
    except (MemoryError, tf.errors.ResourceExhaustedError) as error:
        if "No space left" in str(error):  # TensorFlow has one error for both.
            raise RunError("The disk is full. Free some space, and run again with --resume.") from error
        raise RunError(f"The run ran out of memory. {_remedy(recipe)}") from error


def _remedy(recipe: Recipe) -> str:
    height, width = recipe.data.image_size
    return f"Lower train.batch_size (now {recipe.train.batch_size}) or data.image_size (now {height} x {width})."
