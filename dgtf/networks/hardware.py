"""What the processor and the GPUs can do."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import tensorflow as tf

from dgtf.keras_internals import is_tracing_for_xla


@cache
def cpu_flags() -> frozenset[str]:
    """Empty where the system does not list them."""
    listing = Path("/proc/cpuinfo")
    return frozenset(listing.read_text().split() if listing.exists() else ())


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def uses_cpu_kernels() -> bool:
    """Whether the code now being traced will run on a CPU, uncompiled."""
    return not has_gpu() and not is_tracing_for_xla()


def has_bfloat16() -> bool:
    """In hardware: emulated, it is slower than float32."""
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        return all(each.get("compute_capability", (0, 0)) >= (8, 0) for each in details)
    return bool({"avx512_bf16", "amx_bf16"} & cpu_flags())


@contextmanager
def full_float32() -> Iterator[None]:
    """A GPU otherwise rounds the factors of float32 products to 10 bits, and would answer unlike a CPU."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)
