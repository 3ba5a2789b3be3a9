"""`<domain>/<class>/<image>`, with or without `train` and `val` above or below the domain."""

import logging
from collections.abc import Iterator
from pathlib import Path

from dgtf.data.index import SPLITS, Index, Row
from dgtf.data.walking import images_under, is_image, subfolders
from dgtf.errors import InputError

log = logging.getLogger(__name__)


def read_folders(root: Path) -> Index:
    if len(inside := subfolders(root)) == 1 and _is_wrapper(inside[0]):
        return read_folders(inside[0])
    rows: list[Row] = []
    for split, part in _splits(root):
        children = subfolders(part)
        # With images right inside most of its folders, `part` is a single domain.
        is_one_domain = 2 * sum(_holds_images(child) and not subfolders(child) for child in children) > len(children)
        for name, folder in [(root.name, part)] if is_one_domain else [(child.name, child) for child in children]:
            rows.extend(_domain_rows(root, folder, name, split))
    if not rows:
        raise InputError(f"{root} holds no images as <domain>/<class>/<image>. For a manifest, name the file itself.")
    return Index.from_rows(root, rows)


def _holds_images(folder: Path) -> bool:
    return any(is_image(path.name) for path in folder.iterdir())


def _is_wrapper(folder: Path) -> bool:
    """Whether a lone folder holds domains, and not the classes or the splits of one."""
    children = subfolders(folder)
    return bool(children) and not any(_holds_images(child) or child.name.lower() in SPLITS for child in children)


def _splits(folder: Path) -> list[tuple[str, Path]]:
    """The folder's `train`, `val` and `test`, or else itself. A class that is named `train` is no split."""
    children = subfolders(folder)
    splits = [(SPLITS[child.name.lower()], child) for child in children if child.name.lower() in SPLITS]
    splits = [(split, child) for split, child in splits if subfolders(child)]
    if not splits:
        return [("", folder)]
    others = [child for child in children if child.name.lower() not in SPLITS and any(images_under(child))]
    if others and not any(map(subfolders, others)):
        raise InputError(f"{others[0]} lies beside the split '{splits[0][1].name}'. Move it into a split, or away.")
    return [("", folder)] if others else splits  # Beside other domains, `test` is a domain too.


def _domain_rows(root: Path, folder: Path, domain: str, outer_split: str) -> Iterator[Row]:
    if not any(images_under(folder)):
        log.warning("%s holds no images, so it is not a domain.", folder)
    for split, part in [(outer_split, folder)] if outer_split else _splits(folder):
        if _holds_images(part):
            log.warning("%s has images that are in no class's folder. They are left out.", part)
        for class_folder in subfolders(part):
            prefix = class_folder.relative_to(root).as_posix()
            for image in images_under(class_folder):
                yield Row(f"{prefix}/{image}", class_folder.name, domain, split)
