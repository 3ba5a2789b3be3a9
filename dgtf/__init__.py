"""Domain generalization for Keras 3 and TensorFlow. Only the names in `__all__` are public."""

import importlib.util
import os
import pkgutil
import sys
from typing import Any

import lazy_loader

__version__ = "0.3.0"
# TensorFlow takes seconds to import, and `dgtf --help` must not wait for it: names load on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


class _StandIn:
    """Keeps a class's place in Keras's registry until a saved model asks for it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def from_config(self, config: dict[str, Any]) -> Any:
        return pkgutil.resolve_name(self.name).from_config(config)


def _register(keras: Any) -> None:
    homes = {f"dgtf>{name}": f"dgtf:{name}" for name in __all__}
    for name in ("VDN", "AugLearn"):
        homes |= {f"dgtf.2>{name}": f"dgtf:{name}", f"dgtf>{name}": f"dgtf.migration.models:Retired{name}"}
    for saved_as, home in homes.items():
        keras.saving.get_custom_objects().setdefault(saved_as, _StandIn(home))


class _AwaitKeras:
    """Sets the import hook only once Keras is looked for: wrapt alone would double the time of `dgtf --help`."""

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != "keras":
            return None
        import wrapt

        sys.meta_path.remove(self)
        wrapt.register_post_import_hook(_register, name)
        return importlib.util.find_spec(name)


os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # Off by default on some AMD processors, at half the speed.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Or else a process takes nearly all of every GPU.
if "keras" in sys.modules:
    _register(sys.modules["keras"])
else:
    sys.meta_path.insert(0, _AwaitKeras())
