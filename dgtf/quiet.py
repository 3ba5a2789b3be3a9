"""Hides TensorFlow's chatter, which its C++ writes past Python's logging. Real warnings pass."""

import gc
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_CHATTER = [
    r"^I\d{4} ",
    r"^INFO: ",
    r"^WARNING: All log messages before absl::InitializeLog",
    r"^To enable the following instructions",
    r"oneDNN supports DT_\w+ only on platforms",
    r"Ignored (output_format|drop_control_dependency)",
    r"^fully_quantize: ",
    r"Overriding orig_value setting because the TF_FORCE_GPU_ALLOW_GROWTH",  # dgtf sets it.
]
_NO_DRIVER = [r"failed call to cuInit", r"^=== Source Location Trace", r"cuda_status\.cc"]


@contextmanager
def hushed() -> Iterator[None]:
    """Holds back standard error, and then passes on whatever is not known chatter."""
    has_driver = Path("/proc/driver/nvidia").exists()  # With one, a GPU that fails to start is news.
    chatter = re.compile("|".join(_CHATTER if has_driver else _CHATTER + _NO_DRIVER))
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile("w+", errors="replace") as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            held.seek(0)
            sys.stderr.writelines(line for line in held if line.strip() and not chatter.search(line))


@contextmanager
def _for_good() -> Iterator[None]:
    """Keeps the garbage collector off what is made inside. It would walk TensorFlow's modules again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def start_tensorflow() -> None:
    """Imports TensorFlow and draws out the notices that it gives once."""
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
    with hushed(), _for_good():
        import tensorflow as tf

        tf.config.list_physical_devices()
    if "TF_CONFIG" not in os.environ:  # A cluster must be joined before any operation runs.
        draw_out_notices()


def draw_out_notices() -> None:
    """oneDNN reports each type that it lacks as an error, on first meeting it."""
    import tensorflow as tf

    with hushed():
        for dtype in (tf.uint8, tf.int32, tf.int64, tf.bool, tf.float16, tf.bfloat16):
            tf.identity(tf.transpose(tf.zeros([2, 2], dtype)))
