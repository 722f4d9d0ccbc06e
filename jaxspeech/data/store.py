"""Stored features: a few large shards, and an index of the clips in them."""

import functools
import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxspeech import storage
from jaxspeech.data import shards

FORMAT_VERSION = 2
INDEX, DERIVED = "features.json", "derived-*.json"
LARGE = 20_000  # Clips. Beyond this, a start does no work for each of them that it can spare.
_ALIGNMENT = 64

Features = Mapping[str, np.ndarray]
"""One clip's arrays by name, each `[frames, ...]`."""


class Clip(NamedTuple):
    name: str
    speaker: str
    shard: int
    start: int
    frames: int
    text: str = ""


class Span(NamedTuple):
    clip: Clip
    start: int
    frames: int


class FeatureStore:
    """Random access to stored features, which stay on disk."""

    def __init__(self, folder: Path) -> None:
        index = _migrated(json.loads((folder / INDEX).read_bytes()))
        self.folder, self.settings = folder, index["settings"]
        self.fingerprint: str = index["fingerprint"]
        self.witnesses: dict[str, Any] = index["witnesses"]
        self.shards: list[str] = index["shards"]
        columns = index["clips"]
        # Equal names become one object, which spares a large index memory.
        speakers = {name: name for name in set(columns["speaker"])}
        columns["speaker"] = map(speakers.__getitem__, columns["speaker"])
        self.clips = list(map(Clip, *(columns.pop(field) for field in Clip._fields)))
        self.speakers = tuple(sorted(speakers))
        self._paths = [folder / name for name in self.shards]
        self._columns = functools.cache(lambda shard: shards.read_columns(self._paths[shard]))

    def check_whole(self) -> None:
        """Raises if a shard is missing or, on a disk, cut short."""
        if not storage.is_remote(self.folder):
            for shard in range(len(self.shards)):
                self._columns(shard)
        elif absent := set(self.shards) - {path.name for path in self.folder.iterdir()}:
            raise FileNotFoundError(f"{self.folder} lacks {absent.pop()}")

    def read(self, clip: Clip, start: int = 0, frames: int | None = None) -> dict[str, np.ndarray]:
        """Each feature's `[frames, ...]` from `start` on, or less where the clip ends."""
        frames = min(clip.frames - start, frames or clip.frames)
        batch = self.read_batch([Span(clip, start, frames)], 1, frames)
        return {name: array[0] for name, array in batch.items()}

    def read_batch(
        self, spans: Sequence[Span], rows: int, frames: int, only: str | None = None
    ) -> dict[str, np.ndarray]:
        """Each feature, or `only` one, as `[rows, frames, ...]`, zero where there is no span."""
        batch = {
            name: _aligned((rows, frames, *column.shape), column.dtype)
            for name, column in self._columns(0).items()
            if only in (None, name)
        }
        reads = []
        for name, array in batch.items():
            array[len(spans) :] = 0
            for row, (clip, start, length) in zip(array, spans, strict=False):
                column = self._columns(clip.shard)[name]
                offset = column.start + (clip.start + start) * column.frame_bytes
                reads.append(shards.Read(self._paths[clip.shard], offset, row[:length]))
                row[length:] = 0
        shards.read_all(reads)
        return batch

    def derived(self, settings: Any, compute: Callable[[], Any]) -> Any:
        """Plain values that follow from the clips and `settings`. A large store keeps them."""
        if len(self.clips) <= LARGE:
            return compute()
        digest = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]
        path = self.folder / DERIVED.replace("*", digest)
        if path.exists():
            return json.loads(path.read_bytes())
        storage.write_text(path, json.dumps(values := compute()))
        return values


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array at an address that lets a CPU device use it without a copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def write_index(folder: Path, clips: Sequence[Clip], **facts: Any) -> None:
    """`facts` are the store's `settings`, `fingerprint`, `witnesses` and `shards`."""
    for path in folder.glob(DERIVED):
        path.unlink()
    columns = dict(zip(Clip._fields, zip(*clips, strict=True), strict=True))
    index = {"format_version": FORMAT_VERSION, **facts, "clips": columns}
    storage.write_text(folder / INDEX, json.dumps(index))


def _migrated(index: dict[str, Any]) -> dict[str, Any]:
    if index["format_version"] == 1:
        clips = [Clip(**clip) for clip in index["clips"]]
        names = [shards.PATTERN.replace("*", f"{i:05d}") for i in range(clips[-1].shard + 1)]
        columns = dict(zip(Clip._fields, zip(*clips, strict=True), strict=True))
        return index | {"clips": columns, "shards": names, "witnesses": {}}
    if index["format_version"] != FORMAT_VERSION:
        raise ValueError(f"format version {index['format_version']} is not known")
    return index
