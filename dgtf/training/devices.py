"""How a run uses the hardware: its replicas, its precision, and XLA."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import tensorflow as tf

from dgtf.errors import InputError
from dgtf.networks import hardware
from dgtf.quiet import draw_out_notices
from dgtf.settings.cluster import worker_count

log = logging.getLogger(__name__)


@cache
def default_strategy() -> tf.distribute.Strategy:
    if (count := worker_count()) > 1:
        log.info("Waiting for all %d workers of TF_CONFIG to start.", count)
        return _join_workers()
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def _join_workers() -> tf.distribute.Strategy:
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError as error:
        raise InputError(
            f"Cannot join the workers of TF_CONFIG: {error}. Call dgtf.train before any TensorFlow operation."
        ) from error
    except tf.errors.OpError as error:
        cause = error.message.partition("\n")[0]
        raise InputError(f"Cannot join the workers of TF_CONFIG: {cause}. Check their hosts and ports.") from error
    draw_out_notices()
    return strategy


def current_strategy() -> tf.distribute.Strategy:
    """The caller's, inside its scope, and otherwise one over all the workers and GPUs."""
    return tf.distribute.get_strategy() if tf.distribute.has_strategy() else default_strategy()


def choose_precision(setting: str) -> str:
    if setting != "auto":
        return setting
    return "mixed_bfloat16" if hardware.has_bfloat16() else "float32"


def choose_xla(setting: str) -> bool:
    """On a CPU, oneDNN's kernels are about three times as fast as XLA's."""
    return hardware.has_gpu() if setting == "auto" else setting == "on"


@contextmanager
def xla_between_exchanges() -> Iterator[None]:
    """Replicas cannot meet inside one compiled step, so this compiles each stretch between their meetings."""
    before = tf.config.optimizer.get_jit()
    tf.config.optimizer.set_jit("autoclustering")
    try:
        yield
    finally:
        tf.config.optimizer.set_jit(before)
