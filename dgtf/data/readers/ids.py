"""Finding the image of an id that has no folder or extension."""

import os
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from dgtf.data.readers.walking import images_under
from dgtf.errors import InputError

_ID = "{id}"
_ELSEWHERE = re.compile(r"/|\w+:/")  # An absolute path, a drive or an address.


class ImagesById:
    """The images in a folder at any depth, or those that fit a pattern such as `scans/cell_{id}.bmp`."""

    def __init__(self, place: Path) -> None:
        self.place = place
        self.folder = next(folder for folder in (place, *place.parents) if _ID not in str(folder))
        if not self.folder.is_dir():
            raise InputError(f"{self.folder} is not a folder. Name the images' folder, or a pattern: scans/{_ID}.png")
        before, is_pattern, after = place.relative_to(self.folder).as_posix().partition(_ID)
        pattern = re.compile(f"{re.escape(before)}(.+){re.escape(after)}" if is_pattern else "(.+)", re.IGNORECASE)
        self._exact: dict[str, set[str]] = defaultdict(set)
        self._loose: dict[str, set[str]] = defaultdict(set)
        for image in images_under(self.folder):
            names = {image} if is_pattern else {image, PurePosixPath(image).name}
            for name in names | {name.rpartition(".")[0] for name in names}:
                if match := pattern.fullmatch(name):
                    self._exact[match[1]].add(image)
                    self._loose[_loosely(match[1])].add(image)

    def find(self, name: str, where: str) -> Path:
        """An id with no image gets the path that it lacks, and is reported as any missing file is."""
        name = os.path.normpath(name.replace("\\", "/"))
        parts = PurePosixPath(unquote(name).replace("?d=", "")).parts
        # Labelling tools export their server's paths. A relative path that is missing must not find a namesake.
        tails = ("/".join(parts[at:]) for at in range(1, len(parts)) if _ELSEWHERE.match(name))
        by_tail = next((self._exact[tail] for tail in tails if tail in self._exact), ())
        found = sorted(self._exact.get(name) or self._loose.get(_loosely(name)) or by_tail)
        if len(found) > 1:
            example = self.folder / Path(found[0]).with_stem(_ID)
            raise InputError(
                f"{where}: the id '{name}' fits both {found[0]} and {found[1]}. Say which with a pattern: {example}"
            )
        if found:
            return self.folder / found[0]
        return self.folder / name if self.place == self.folder else Path(str(self.place).replace(_ID, name))


def _loosely(name: str) -> str:
    """A spreadsheet turns `007` into `7` or `7.0`."""
    number = re.fullmatch(r"0*(\d+)([.,]0+)?", name)
    return number[1] if number else name.casefold()
