"""What the hardware offers: replicas, a precision, XLA."""

from functools import cache
from pathlib import Path

import tensorflow as tf


@cache
def default_strategy() -> tf.distribute.Strategy:
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def current_strategy() -> tf.distribute.Strategy:
    """The caller's, inside its scope, and otherwise one over all the GPUs."""
    return tf.distribute.get_strategy() if tf.distribute.has_strategy() else default_strategy()


def choose_precision(setting: str) -> str:
    if setting != "auto":
        return setting
    return "mixed_bfloat16" if _has_bfloat16() else "float32"


def choose_xla(setting: str, replicas: int) -> bool:
    """On a CPU, oneDNN's kernels are about three times as fast as XLA's."""
    if setting != "auto":
        return setting == "on"
    return bool(tf.config.list_logical_devices("GPU")) and replicas == 1


def _has_bfloat16() -> bool:
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        return all(each.get("compute_capability", (0, 0)) >= (8, 0) for each in details)
    cpu = Path("/proc/cpuinfo")
    return cpu.exists() and bool({"avx512_bf16", "amx_bf16"} & set(cpu.read_text().split()))
