"""Which files show the same picture, even if it was resized or compressed again.

A perceptual hash proposes pairs, and their pixels decide, since digits and cells look alike to any hash.
scripts/measure/benchmark_copies.py measures the recall and the false joins.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet
from scipy.ndimage import uniform_filter

from dgtf import progress
from dgtf.data.checks.fingerprints import Print, likenesses, read_prints
from dgtf.data.pixels.decoding import UnreadableImage, decode, memory_for
from dgtf.data.places import ranks_within
from dgtf.settings.scale import Scale

_BITS = 16  # Of the hash's 64, by which copies may differ. Only tiny or smooth ones come near it.
_ORDERS, _NEIGHBOURS, _CANDIDATES = 32, 4, 8
_FAILURES = 5  # After so many, an image is compared no more. So a fixed camera's frames cost linear time too.
_MOST_VERSIONS = 16  # More different files than this are frames of a still scene, or blank: new ones would be as alike.
_KEPT, _COMPARED = 1024, 256  # The longest side in pixels.
_PAIR = np.dtype([("distance", "f4"), ("one", "i8"), ("other", "i8"), ("is_close", "?")])
_FILTERS = [Image.Resampling[name] for name in ("BICUBIC", "BILINEAR", "BOX", "LANCZOS", "NEAREST")]


def find_copies(paths: Sequence[Path], scale: Scale) -> np.ndarray:
    """For each path, the place of the first one with the same picture. That is its own if it cannot be read."""
    return first_copies(paths, read_prints(paths, scale), scale)


def first_copies(paths: Sequence[Path], prints: Sequence[object], scale: Scale, *, known: int = 0) -> np.ndarray:
    """As `find_copies`, for images whose prints are at hand. Whatever is no `Print` stands for an unreadable one.

    The first `known` are not compared with each other. Where one's file is gone, its likeness alone decides.
    """
    first_of, firsts, distinct = np.arange(len(paths)), dict[str, int](), dict[int, Print]()
    for place, each in enumerate(prints):
        if isinstance(each, Print):
            first_of[place] = firsts.setdefault(each.fingerprint, place)
            if first_of[place] == place and each.likeness:
                distinct[place] = each
    places = np.array(list(distinct), int)
    pairs, are_close = _candidates(likenesses(list(distinct.values())), int((places < known).sum()))
    first_version = np.arange(len(paths))
    for versions in map(list, _confirmed(paths, places[pairs], are_close, scale).subsets()):
        if len(versions) <= _MOST_VERSIONS:
            first_version[versions] = min(versions)
    return first_version[first_of]


def twins_among(
    known: Sequence[Path], known_prints: Sequence[object], paths: Sequence[Path], prints: Sequence[object], scale: Scale
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `paths`, the place of the same picture in `known` or else -1; and a number that its copies share."""
    first = first_copies([*known, *paths], [*known_prints, *prints], scale, known=len(known))[len(known) :]
    return np.where(first < len(known), first, -1), first


def same_picture(one: Image.Image, other: Image.Image) -> bool:
    """Whether some usual way of resizing makes one of the other, up to what JPEG changes."""
    if one.size == other.size:
        return _agree(one, other)
    small, large = sorted((one, other), key=lambda image: image.width * image.height)
    return any(_agree(large.resize(small.size, each), small) for each in _FILTERS) or any(
        _agree(small.resize(large.size, each), large) for each in _FILTERS[:2]
    )


def _confirmed(paths: Sequence[Path], pairs: np.ndarray, are_close: np.ndarray, scale: Scale) -> DisjointSet:
    pictures, failures = DisjointSet(np.unique(pairs).tolist()), Counter[int]()
    load = lru_cache(64)(partial(_load, scale=scale))
    with progress.task("Comparing copies", len(pairs)) as advance:
        for (one, other), is_close in zip(map(np.ndarray.tolist, pairs), are_close, strict=True):
            if not pictures.connected(one, other) and min(failures[one], failures[other]) < _FAILURES:
                try:
                    is_same = same_picture(load(paths[one]), load(paths[other]))
                except UnreadableImage:
                    is_same = is_close
                if is_same:
                    pictures.merge(one, other)
                else:
                    failures.update((one, other))
            advance(1)
    return pictures


def _agree(one: Image.Image, other: Image.Image) -> bool:
    if (factor := -(-max(one.size) // _COMPARED)) > 1:
        one, other = one.reduce(factor), other.reduce(factor)
    first, second = (np.asarray(image.convert("L"), np.float32) for image in (one, other))
    contrast = max(np.ptp(first), np.ptp(second))
    # The worst spot counts, not the mean: a stroke or a lesion is small. A large image has more spots to be unlucky in.
    worst = min(22 if max(one.size) <= 64 else 30, 6 + contrast / 8)
    if abs((first - second).mean()) >= 1 + contrast / 50 or np.abs(uniform_filter(first - second, 2)).max() > worst:
        return False
    colours = np.asarray(one, np.float32) - np.asarray(other, np.float32)  # JPEG keeps them only coarsely.
    return np.abs(uniform_filter(colours, (8, 8, 1))).max() <= 28 and not _have_own_grain(first, second)


def _have_own_grain(first: np.ndarray, second: np.ndarray) -> bool:
    """Two shots of one scene each have fine detail that the other lacks. A copy only loses some."""
    fine, other = (image - uniform_filter(image, 3) for image in (first, second))
    weaker = np.minimum(uniform_filter(fine * fine, 8), uniform_filter(other * other, 8))
    return ((weaker > 2) & (uniform_filter(fine * other, 8) < 0.3 * weaker)).mean() > 0.25


def _load(path: Path, scale: Scale) -> Image.Image:
    with memory_for(path):
        image = Image.fromarray(decode(path, scale))
        image.thumbnail((_KEPT, _KEPT))
        return image


def _candidates(likeness: np.ndarray, known: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of places, likeliest first, and whether each is close enough to pass without its pixels."""
    hashes, sides = likeness["hash"].copy(), likeness["size"].min(axis=1)
    found = np.zeros(0, _PAIR)
    for one, other in _neighbours(hashes):
        bits = np.bitwise_count(hashes[one] ^ hashes[other])
        is_near = (bits <= _BITS) & (other >= known)
        one, other, bits = one[is_near], other[is_near], bits[is_near]
        thumbnails = likeness["thumbnail"][one].astype(np.float32), likeness["thumbnail"][other]
        gaps = np.sqrt(np.square(np.subtract(*thumbnails)).mean(axis=1))
        # The smaller an image, the more its thumbnail shows of compression, and still more of resizing.
        is_resized = (likeness["size"][one] != likeness["size"][other]).any(axis=1)
        allowed = 2 + np.where(is_resized, 280, 64) / np.minimum(sides[one], sides[other])
        is_close = (bits <= _BITS / 4) & (gaps <= np.minimum(0.6 * allowed, 3.5))
        pairs = np.rec.fromarrays([4 * bits / _BITS + gaps / allowed, one, other, is_close], _PAIR)
        found = np.concatenate([found, pairs[gaps <= allowed]])
        if len(found) > 2 * _CANDIDATES * len(hashes):
            found = _likeliest(found)
    found = _likeliest(found)
    return np.stack([found["one"], found["other"]], axis=1), found["is_close"]


def _neighbours(hashes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Hashes that differ in few bits lie side by side when sorted with their bits in some order (Charikar, 2002)."""
    bits, random = np.unpackbits(hashes.view(np.uint8)).reshape(-1, 64), np.random.default_rng(0)
    for _ in range(_ORDERS):
        keys = np.packbits(bits.take(random.permutation(64), axis=1)).view(">u8").astype(np.uint64)
        shuffled = random.permutation(len(keys))  # So that equal hashes meet other neighbours each time.
        order = shuffled[np.argsort(keys[shuffled], kind="stable")]
        for gap in range(1, _NEIGHBOURS + 1):
            yield np.minimum(order[:-gap], order[gap:]), np.maximum(order[:-gap], order[gap:])


def _likeliest(pairs: np.ndarray) -> np.ndarray:
    """Once each and in order, those that are among the best few of either image."""
    pairs = pairs[np.unique(pairs["one"] << 32 | pairs["other"], return_index=True)[1]]
    pairs = pairs[np.argsort(pairs["distance"], kind="stable")]
    images = np.stack([pairs["one"], pairs["other"]], axis=1).ravel()
    ranks = ranks_within(images, np.arange(len(images)))
    return pairs[ranks.reshape(-1, 2).min(axis=1) < _CANDIDATES]
