"""Images decoded once, kept on disk, and read by row."""

import hashlib
import json
import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path
from typing import Self

import numpy as np

from dgtf import files, progress
from dgtf.data.checks.fingerprints import Print, print_of
from dgtf.data.index import Index
from dgtf.data.pixels.decoding import DECODER_VERSION, UnreadableImage, decode, memory_for
from dgtf.data.pixels.resizing import aligned_pixels, resized
from dgtf.settings.scale import Scale

_FORMAT = 3
_SHARD_IMAGES = 1024


class DecodedImages:
    """The images of an index at one size.

    A shard is the pixels of up to 1,024 images of one domain, then as JSON each one's fault, or its checksum and
    print. It appears whole or not at all, and its name covers its files' sizes and times, so it is never stale.
    Rows are read, not mapped, so memory does not grow with the data.
    """

    dtype = np.uint8

    def __init__(self, index: Index, size: tuple[int, int], resize: str, scale: Scale) -> None:
        self.size, self.resize, self.scale, self.shape = size, resize, scale, (*size, 3)
        self._image_bytes = size[0] * size[1] * 3
        self._shards: list[Path] = []
        self._places = np.zeros((len(index), 2), np.int64)
        self.checksums = np.zeros(len(index), np.int64)
        self.fingerprints, self._likenesses = np.full((2, len(index)), "", object)
        self.faults: dict[int, str] = {}
        folder = files.cache_folder("decoded")
        with progress.task("Reading images", len(index)) as advance, ThreadPoolExecutor(os.cpu_count()) as pool:
            for domain in index.domain_names:
                members = np.flatnonzero(index.domains == domain)
                for start in range(0, len(members), _SHARD_IMAGES):
                    rows = members[start : start + _SHARD_IMAGES]
                    self._add_shard(folder, rows, index[rows].files, pool, advance)
        files.forget_unused(folder)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, rows: np.ndarray) -> Self:
        """`rows` must be readable ones."""
        kept = copy(self)
        kept._places, kept.faults = self._places[rows], {}
        kept.checksums, kept.fingerprints = self.checksums[rows], self.fingerprints[rows]
        kept._likenesses = self._likenesses[rows]
        return kept

    @property
    def prints(self) -> list[Print]:
        return list(map(Print, self.fingerprints, self._likenesses))

    def read(self, rows: np.ndarray) -> np.ndarray:
        images = aligned_pixels((len(rows), *self.shape))
        shards, positions = self._places[rows].T
        for shard in set(shards):
            with self._shards[shard].open("rb", buffering=0) as file:
                for row in np.flatnonzero(shards == shard):
                    file.seek(positions[row] * self._image_bytes)
                    file.readinto(images[row])
        return images

    def _add_shard(
        self, folder: Path, rows: np.ndarray, paths: list[Path], pool: ThreadPoolExecutor, advance: progress.Advance
    ) -> None:
        identity = repr((_FORMAT, DECODER_VERSION, self.size, self.resize, self.scale, list(map(files.stamp, paths))))
        shard = folder / hashlib.sha256(identity.encode()).hexdigest()[:32]
        try:
            outcomes = self._outcomes(shard, len(rows))
            advance(len(rows))
        except (FileNotFoundError, ValueError):
            self._write(shard, paths, pool, advance)
            outcomes = self._outcomes(shard, len(rows))
        self._places[rows] = np.stack([np.full(len(rows), len(self._shards)), np.arange(len(rows))], axis=1)
        self._shards.append(shard)
        for row, outcome in zip(rows, outcomes, strict=True):
            if isinstance(outcome, str):
                self.faults[int(row)] = outcome
            else:
                self.checksums[row], self.fingerprints[row], self._likenesses[row] = outcome

    def _outcomes(self, shard: Path, count: int) -> list[list | str]:
        os.utime(shard)
        with shard.open("rb") as file:
            file.seek(count * self._image_bytes)
            return json.load(file)

    def _write(self, shard: Path, paths: list[Path], pool: ThreadPoolExecutor, advance: progress.Advance) -> None:
        outcomes = []
        with files.atomic(shard) as partial, partial.open("wb") as file:
            for pixels, outcome in pool.map(self._load, paths):
                file.write(pixels)
                outcomes.append(outcome)
                advance(1)
            file.write(json.dumps(outcomes).encode())

    def _load(self, path: Path) -> tuple[bytes, list | str]:
        with memory_for(path):
            try:
                original = decode(path, self.scale)
            except UnreadableImage as error:
                return bytes(self._image_bytes), str(error)
            pixels = resized(original, self.size, self.resize).tobytes()
            return pixels, [zlib.crc32(pixels), *print_of(original)]
