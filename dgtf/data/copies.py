"""Which files show the same picture, even if it was resized or compressed again.

A perceptual hash proposes pairs, and their pixels decide, since digits and cells look alike to any hash.
docs/data.md has the measured recall and false joins; scripts/benchmark_copies.py measures them.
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
from dgtf.data.decoding import UnreadableImage, decode, memory_for
from dgtf.data.fingerprints import Print, likenesses, read_prints
from dgtf.settings.scale import Scale

_BITS = 8  # Of the hash's 64, by which copies may differ.
_ORDERS, _NEIGHBOURS = 32, 4
_FAILURES = 3  # After so many, an image is compared no more. So a fixed camera's frames cost linear time too.
_KEPT, _COMPARED = 1024, 256  # The longest side in pixels.
_FILTERS = [Image.Resampling[name] for name in ("BICUBIC", "BILINEAR", "BOX", "LANCZOS", "NEAREST")]


def find_copies(paths: Sequence[Path], scale: Scale) -> np.ndarray:
    """For each path, the place of the first one with the same picture. That is its own if it cannot be read."""
    return first_copies(paths, read_prints(paths, scale), scale)


def first_copies(paths: Sequence[Path], prints: Sequence[object], scale: Scale, *, known: int = 0) -> np.ndarray:
    """As `find_copies`, for images whose prints are at hand. Whatever is no `Print` stands for an unreadable one.

    The first `known` are not compared with each other. Where one's file is gone, its likeness alone decides.
    """
    pictures, firsts = DisjointSet(range(len(paths))), dict[str, int]()
    distinct: dict[int, Print] = {}
    for place, each in enumerate(prints):
        if isinstance(each, Print):
            first = firsts.setdefault(each.fingerprint, place)
            if not pictures.merge(first, place) and each.likeness:
                distinct[place] = each
    places = np.array(list(distinct), int)
    pairs = list(_candidates(likenesses(list(distinct.values())), int((places < known).sum())))
    load, failures = lru_cache(64)(partial(_load, scale=scale)), Counter[int]()
    with progress.task("Comparing copies", len(pairs)) as advance:
        for pair, is_close in pairs:
            one, other = places[pair].tolist()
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
    first_of = np.arange(len(paths))
    for members in map(list, pictures.subsets()):
        first_of[members] = min(members)
    return first_of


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


def _candidates(likeness: np.ndarray, known: int) -> Iterator[tuple[np.ndarray, bool]]:
    """Pairs of places, likeliest first, and whether each is close enough to pass without its pixels."""
    pairs = _near_hashes(likeness["hash"], known)
    bits = np.bitwise_count(np.bitwise_xor(*likeness["hash"][pairs.T]))
    gaps = np.empty(len(pairs))
    for start in range(0, len(pairs), 2**16):
        one, other = likeness["thumbnail"][pairs[start : start + 2**16].T].astype(np.float32)
        gaps[start : start + 2**16] = np.sqrt(np.square(one - other).mean(axis=1))
    # The smaller an image, the more its thumbnail shows of compression, and still more of resizing.
    sizes = likeness["size"][pairs.T]
    side = sizes.min(axis=(0, 2))
    allowed = np.where((sizes[0] == sizes[1]).all(axis=1), 2 + 64 / side, 2 + 280 / side)
    is_close = (bits <= _BITS / 2) & (gaps <= np.minimum(0.6 * allowed, 3.5))
    for at in np.argsort(bits / _BITS + gaps / allowed, kind="stable"):
        if gaps[at] <= allowed[at]:
            yield pairs[at], is_close[at]


def _near_hashes(hashes: np.ndarray, known: int) -> np.ndarray:
    """Hashes that differ in few bits are neighbours when sorted with their bits in some order (Charikar, 2002)."""
    bits, random = np.unpackbits(np.ascontiguousarray(hashes).view(np.uint8)).reshape(-1, 64), np.random.default_rng(0)
    found = np.zeros(0, np.int64)
    for _ in range(_ORDERS):
        keys = np.packbits(bits.take(random.permutation(64), axis=1)).view(">u8").astype(np.uint64)
        shuffled = random.permutation(len(keys))  # So that equal hashes meet other neighbours each time.
        order = shuffled[np.argsort(keys[shuffled], kind="stable")]
        for gap in range(1, _NEIGHBOURS + 1):
            one, other = np.minimum(order[:-gap], order[gap:]), np.maximum(order[:-gap], order[gap:])
            is_near = (np.bitwise_count(hashes[one] ^ hashes[other]) <= _BITS) & (other >= known)
            found = np.concatenate([found, (one * len(hashes) + other)[is_near]])
    return np.stack(np.divmod(np.unique(found), max(1, len(hashes))), axis=1)
