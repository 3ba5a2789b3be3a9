"""A Griffe extension that shows a docstring's `Example:` as Python. Without it, the code would be read as prose."""

import re
import textwrap
from typing import Any

import griffe

_EXAMPLE = re.compile(r"^Example:\n((?: {4}.*(?:\n+|\Z))+)", re.MULTILINE)


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = _EXAMPLE.sub(
                lambda found: f"```python\n{textwrap.dedent(found[1]).strip()}\n```\n\n", obj.docstring.value
            )
