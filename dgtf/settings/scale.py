"""How a model brings samples of more than 8 bits to 0..255."""

from dataclasses import asdict, dataclass
from typing import Any

from dgtf.errors import InputError

Span = tuple[int, int]  # The value that is black, and the first one beyond white.
DEPTHS = (8, 10, 12, 14, 16)


@dataclass(frozen=True)
class Scale:
    """A run finds one span in its sources, or one for each kind of sensor where those are far apart.

    Attributes:
        spans: Narrowest first. An image takes the first that holds it, or else the last.
        outliers: The share of an image's pixels that may lie outside its span, such as hot ones.
        fill: The share of their span that the sources' values cover. 0 if all the sources had 8 bits.
    """

    spans: tuple[Span, ...]
    outliers: float = 0.005
    fill: float = 0.0

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "spans": list(map(list, self.spans))}

    @classmethod
    def stored(cls, record: dict[str, Any] | None) -> "Scale":
        """None is what a file of dgtf 0.2 or earlier has."""
        if record is None:
            return BY_BRIGHTEST
        try:
            spans = tuple((int(black), int(white)) for black, white in record["spans"])
            if min(white - black for black, white in spans) > 0:
                return cls(spans, float(record["outliers"]), float(record["fill"]))
        except (KeyError, TypeError, ValueError):
            pass
        raise InputError(f"The model's stored scale is damaged: {str(record)[:200]}. Restore it from a copy.")


_UNSIGNED = tuple((0, 2**depth) for depth in DEPTHS)
_SIGNED = ((-1024, 3072), (-4096, 4096), (-(2**15), 2**15))  # The first is CT's.

ANY_DEPTH = Scale((*_UNSIGNED, *_SIGNED))  # For a model that has met no deep image.
BY_BRIGHTEST = Scale(_UNSIGNED, outliers=0.0)  # For a model of dgtf 0.2 or earlier, which must answer as it did.
