"""Building networks under a precision, and taking them back to float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

_HALF = ("float16", "bfloat16", "mixed_float16", "mixed_bfloat16")


@contextmanager
def dtype_policy(policy: str | keras.DTypePolicy) -> Iterator[None]:
    """Layers made inside take `policy`."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def float32_copy(model: keras.Model) -> keras.Model:
    """An uncompiled copy with the same weights that computes in float32."""
    with dtype_policy("float32"):
        copy = type(model).from_config(_widen(model.get_config()))
    copy.set_weights(model.get_weights())
    return copy


def _widen(config: Any, is_dtype: bool = False) -> Any:
    if isinstance(config, dict):
        return {key: _widen(value, is_dtype or key == "dtype") for key, value in config.items()}
    if isinstance(config, list):
        return [_widen(value, is_dtype) for value in config]
    if isinstance(config, tuple):
        return tuple(_widen(value, is_dtype) for value in config)
    return "float32" if is_dtype and config in _HALF else config
