"""`<domain>/<class>/<image>`, with or without `train` and `val` above or below the domain."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from dgtf.data.index import SPLITS, Index, Row, fold
from dgtf.data.readers.one_hot import LABELS, is_labelled, read_labels
from dgtf.data.readers.walking import holds_images, images_under, list_images, subfolders
from dgtf.errors import InputError, abridge

log = logging.getLogger(__name__)

Part = tuple[str, str, Path]  # A domain, a split or "", and a folder of theirs.

_WHOLES = ("full", "all", "trainval")  # Folders that repeat the splits beside them.
_CONTAINERS = ("images", "imgs")  # Folders that name neither a domain nor a class.


def read_folders(root: Path, domain: str = "") -> Index:
    """With `domain`, the folder is that one domain's."""
    images, passed_over = list_images(root)
    index = _read(root, domain)
    paths = [f"{index.root}/{path}" for path in index.paths]
    outside = {f"{root}/{name}" for name in images} - set(paths)
    index = index[np.array([path not in passed_over for path in paths], bool)]
    passed_over = {path: kind for path, kind in passed_over.items() if not path.endswith(f"/{LABELS}")}
    return replace(index, passed_over=passed_over | dict.fromkeys(sorted(outside), "images in no class"))


def _read(root: Path, domain: str) -> Index:
    if len(inside := subfolders(root)) == 1 and _is_wrapper(inside[0]):
        return _read(inside[0], domain)
    if container := next(filter(_is_container, inside), None):
        _warn_of_others(container)
        return _read(container, domain)
    splits = _splits(root, may_be_domains=True) or [("", root)]
    domains = [(name, split, folder) for split, part in splits for name, folder in _domain_folders(root, part)]
    if domain:
        _check_is_one_domain(root, domains)
        domains = [(domain, split, part) for split, part in splits]
    classes = _evident_classes([folder for _, _, folder in domains])
    rows = list(_rows(root, [part for whole in domains for part in _class_parents(whole, classes)]))
    if not rows:
        raise InputError(f"{root} holds no images as <domain>/<class>/<image>. For a manifest, name the file itself.")
    _check_no_split_is_a_class(root, rows)
    return Index.from_rows(root, rows)


def _check_no_split_is_a_class(root: Path, rows: list[Row]) -> None:
    """`train` beside `car` is a class. Beside another split's name, it is a split whose images have no labels."""
    named = {label: SPLITS[label.lower()] for label in {row.label for row in rows} if label.lower() in SPLITS}
    if len(set(named.values())) > 1:
        raise _unlabelled((root / next(row.path for row in rows if row.label in named)).parent)


def _unlabelled(folder: Path) -> InputError:
    return InputError(
        f"{folder} is a split, but its images are in no class's folder. Sort them into a folder for each class, "
        "list them with their labels in a manifest, or move the folder away."
    )


def _filled(folder: Path) -> list[Path]:
    return [child for child in subfolders(folder) if any(images_under(child))]


def _is_wrapper(folder: Path) -> bool:
    """Whether a lone folder holds domains, and not the classes or the splits of one."""
    children = subfolders(folder)
    return bool(children) and not any(holds_images(child) or child.name.lower() in SPLITS for child in children)


def _holds_classes(folder: Path) -> bool:
    """With images right inside most of its folders, those are classes."""
    children = [child for child in _filled(folder) if not is_labelled(child)]
    return 2 * sum(holds_images(child) and not subfolders(child) for child in children) > len(children)


def _is_container(folder: Path) -> bool:
    return folder.name.lower() in _CONTAINERS and not holds_images(folder) and any(images_under(folder))


def _warn_of_others(container: Path) -> None:
    if others := [child.name for child in _filled(container.parent) if child != container]:
        log.warning("The images are taken from %s. Left out beside it: %s.", container, abridge(others))


def _domain_folders(root: Path, part: Path) -> list[tuple[str, Path]]:
    if container := next((child for child in subfolders(part) if _is_container(child)), None):
        _warn_of_others(container)
        return _domain_folders(root, container)
    if _holds_classes(part) or is_labelled(part):
        return [(root.parent.name if root.name.lower() in _CONTAINERS else root.name, part)]
    return [(child.name, child) for child in subfolders(part)]


def _check_is_one_domain(root: Path, domains: list[Part]) -> None:
    """`<class>/<patient>/` may be called one domain. `<domain>/<class>/` would make classes of the domains."""
    pairs = {(name, fold(child.name)) for name, _, folder in domains for child in subfolders(folder)}
    counts = Counter(label for _, label in pairs)
    if 2 * sum(count > 1 for count in counts.values()) > max(len(counts), 2):
        names = abridge(sorted({name for name, _ in pairs}))
        raise InputError(f"{root} holds several domains: {names}. Remove `domain`, or list each as a source.")


def _splits(folder: Path, *, may_be_domains: bool = False) -> list[tuple[str, Path]]:
    """The folder's `train`, `val` and `test`, if it has any. A class that is named `train` is no split."""
    splits = [child for child in subfolders(folder) if _is_split(child)]
    others = [child for child in _filled(folder) if child.name.lower() not in SPLITS] if splits else []
    wholes = [child for child in others if child.name.lower() in _WHOLES and subfolders(child)]
    if others := [child for child in others if child not in wholes]:
        if any(map(subfolders, others)):
            if may_be_domains and (len(splits) == 1 or all(map(_holds_classes, splits))):
                return []  # Beside other domains, `test` is a domain too.
            if len(splits) == 1 and not _names_in(splits[0]) & _names_in(others[0]):
                return []  # Classes, with folders inside.
        raise InputError(f"{others[0]} lies beside the split '{splits[0].name}'. Move it into a split, or away.")
    for whole in wholes:
        log.info("%s is left out, as a copy of the splits beside it.", whole)
    flat = [child for child in _filled(folder) if splits and child.name.lower() in SPLITS and not _has_classes(child)]
    # Competitions hand out a test set without labels, which is only passed over.
    if needed := [child for child in flat if SPLITS[child.name.lower()] != "test"]:
        raise _unlabelled(needed[0])
    return [(SPLITS[child.name.lower()], child) for child in splits if child not in flat]


def _is_split(folder: Path) -> bool:
    return folder.name.lower() in SPLITS and (bool(subfolders(folder)) or is_labelled(folder))


def _has_classes(split: Path) -> bool:
    inside = _filled(split)
    return is_labelled(split) or any(child.name.lower() not in _CONTAINERS or _filled(child) for child in inside)


def _names_in(folder: Path) -> set[str]:
    return {fold(child.name) for child in subfolders(folder)}


def _evident_classes(domains: list[Path]) -> set[str]:
    """The names that stand beside others in some domain, or in its splits."""
    splits = [child for folder in domains for child in subfolders(folder) if child.name.lower() in SPLITS]
    return {name for names in map(_names_in, domains + splits) if len(names) > 1 for name in names}


def _class_parents(part: Part, classes: set[str]) -> Iterator[Part]:
    """Goes down through splits, and through a folder between domain and class such as Office-31's `images`."""
    domain, split, folder = part
    if not split and (splits := _splits(folder)):
        for name, child in splits:
            yield from _class_parents((domain, name, child), classes)
        return
    children = _filled(folder)
    is_lone = len(children) == 1 and fold(children[0].name) not in classes and not holds_images(children[0])
    if between := children[0] if is_lone else next(filter(_is_container, children), None):
        _warn_of_others(between)
        yield from _class_parents((domain, split, between), classes)
    else:
        yield part


def _rows(root: Path, parts: list[Part]) -> Iterator[Row]:
    # The folders that have a domain or a class of their own, wherever links to them lie.
    owned = {place.resolve() for _, _, folder in parts for place in (folder, *subfolders(folder))}
    for domain, split, folder in parts:
        if is_labelled(folder):
            inside = folder.relative_to(root)
            yield from (Row((inside / name).as_posix(), label, domain, split) for name, label in read_labels(folder))
            continue
        if not any(images_under(folder)):
            log.warning("%s holds no images, so it is left out.", folder)
        for class_folder in subfolders(folder):
            prefix, images = class_folder.relative_to(root).as_posix(), list(images_under(class_folder))
            borrowed = _borrowed(class_folder, {image.rpartition("/")[0] for image in images} - {""}, owned)
            for image in images:
                if image.rpartition("/")[0] not in borrowed:
                    yield Row(f"{prefix}/{image}", class_folder.name, domain, split)


def _borrowed(class_folder: Path, inner: set[str], owned: set[Path]) -> set[str]:
    """Which of the folders inside a class are, through a link, another class's or domain's."""
    home = class_folder.resolve()

    def is_foreign(step: Path) -> bool:
        real = (class_folder / step).resolve()
        return not real.is_relative_to(home) and bool(owned & {real, *real.parents})

    borrowed = {name for name in inner if any(map(is_foreign, (Path(name), *Path(name).parents)))}
    if borrowed:
        log.warning("%s leads by a link into another class or domain, so it is left out.", class_folder / min(borrowed))
    return borrowed
