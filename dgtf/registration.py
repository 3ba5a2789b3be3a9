"""Makes `import dgtf` enough for `keras.saving.load_model`, without importing Keras.

Keras looks for a saved class only in its registry, and imports no other package's modules.
"""

import pkgutil
from collections.abc import Iterable
from typing import Any, NamedTuple

from wrapt import when_imported


class _Home(NamedTuple):
    """Where a class is. It takes this one's place in the registry when it is imported."""

    name: str

    def from_config(self, config: dict[str, Any]) -> Any:
        return pkgutil.resolve_name(self.name).from_config(config)


def register_with_keras(names: Iterable[str]) -> None:
    homes = {f"dgtf>{name}": f"dgtf:{name}" for name in names}
    for name in ("VDN", "AugLearn"):
        homes |= {f"dgtf.2>{name}": f"dgtf:{name}", f"dgtf>{name}": f"dgtf.migration.models:Retired{name}"}

    @when_imported("keras")
    def register(keras: Any) -> None:
        for saved_as, home in homes.items():
            keras.saving.get_custom_objects().setdefault(saved_as, _Home(home))
