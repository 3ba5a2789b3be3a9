"""How a run uses the hardware: its replicas, its precision, and XLA."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import tensorflow as tf

from dgtf.errors import InputError
from dgtf.networks import hardware
from dgtf.quiet import draw_out_notices
from dgtf.settings.cluster import worker_count

log = logging.getLogger(__name__)


def current_strategy(gpus: int = 0) -> tf.distribute.Strategy:
    """The caller's, inside its scope; or one over the workers of TF_CONFIG; or else over `gpus` of this machine.

    One GPU is the default. Replicas give up whole-step XLA, and each one's batch norm sees only its share.
    """
    if tf.distribute.has_strategy():
        return tf.distribute.get_strategy()
    if worker_count() > 1:
        return _join_workers()
    if gpus and gpus > len(found := _gpus()):
        raise InputError(
            f"train.gpus = {gpus}, but TensorFlow finds {len(found)}. Lower it, or run `dgtf doctor` to learn why."
        )
    return _mirrored(_gpus()[:gpus]) if gpus > 1 else tf.distribute.get_strategy()


def gpus_to_resume_on(stored: dict[str, Any]) -> int:
    """`train.gpus` for a run that goes on from this recipe. Before that key, a run took every GPU."""
    if tf.distribute.has_strategy() or worker_count() > 1:
        return 0
    available = len(_gpus())
    count = min(stored.get("train", {}).get("gpus", available), available)
    return count if count > 1 else 0


def _gpus() -> tuple[str, ...]:
    return tuple(device.name for device in tf.config.list_logical_devices("GPU"))


@cache  # The collectives of two strategies in one process take each other's keys.
def _mirrored(names: tuple[str, ...]) -> tf.distribute.Strategy:
    return tf.distribute.MirroredStrategy(list(names))


@cache
def _join_workers() -> tf.distribute.Strategy:
    log.info("Waiting for all %d workers of TF_CONFIG to start.", worker_count())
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
