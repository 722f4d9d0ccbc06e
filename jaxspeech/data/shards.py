"""One safetensors file of clips laid end to end, and reading spans of many such files."""

import collections
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxspeech import storage

PATTERN = "features-*.safetensors"
_CONTENTS = "_contents"  # JSON bytes, by which a shard can be reused when no index names it.
_DTYPES = {"F32": "<f4", "I32": "<i4", "I64": "<i8", "U8": "u1"}
_LONGEST_HEADER = 1 << 16


class Column(NamedTuple):
    """Where one feature lies in a file."""

    dtype: np.dtype
    shape: tuple[int, ...]  # Of one frame.
    start: int
    stop: int

    @property
    def frame_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


class Read(NamedTuple):
    path: Path
    offset: int
    into: np.ndarray  # Contiguous.


def write_shard(folder: Path, clips: Sequence[Mapping[str, np.ndarray]], contents: Any) -> str:
    """Returns the file's name. It follows from the contents, so no reader ever finds others."""
    described = json.dumps(contents).encode()
    arrays = {name: np.concatenate([clip[name] for clip in clips]) for name in clips[0]}
    name = PATTERN.replace("*", hashlib.sha256(described).hexdigest()[:16])
    storage.write_arrays(folder / name, arrays | {_CONTENTS: np.frombuffer(described, np.uint8)})
    return name


def read_columns(path: Path) -> dict[str, Column]:
    """A shard's features by name. A damaged file raises `ValueError` or `LookupError`."""
    return {name: column for name, column in _header(path).items() if name != _CONTENTS}


def read_contents(path: Path) -> Any:
    column = _header(path)[_CONTENTS]
    described = np.empty(column.stop - column.start, np.uint8)
    read_all([Read(path, column.start, described)])
    return json.loads(described.tobytes())


def _header(path: Path) -> dict[str, Column]:
    with path.open("rb") as file:
        size = min(int.from_bytes(file.read(8), "little"), _LONGEST_HEADER)
        header, end = json.loads(file.read(size)), file.seek(0, 2)
    columns = {
        name: Column(
            np.dtype(_DTYPES[entry["dtype"]]),
            tuple(entry["shape"][1:]),
            *(8 + size + offset for offset in entry["data_offsets"]),
        )
        for name, entry in header.items()
    }
    if max(column.stop for column in columns.values()) != end:
        raise ValueError(f"{path} is cut short")
    return columns


def read_all(reads: Sequence[Read]) -> None:
    """Fills the arrays, with one copy from a disk and with concurrent requests from a bucket."""
    if reads and storage.is_remote(reads[0].path):
        import fsspec

        paths, starts = [str(read.path) for read in reads], [read.offset for read in reads]
        stops = [read.offset + read.into.nbytes for read in reads]
        pieces = fsspec.url_to_fs(paths[0])[0].cat_ranges(paths, starts, stops, on_error="raise")
        for read, piece in zip(reads, pieces, strict=True):
            if isinstance(piece, Exception):  # Some file systems ignore `on_error`.
                raise piece
            _check_whole(read, len(piece))
            read.into.data.cast("B")[:] = piece
        return
    by_path = collections.defaultdict(list)
    for read in reads:
        by_path[read.path].append(read)
    for path, own in by_path.items():
        with path.open("rb", buffering=0) as file:
            for read in own:
                file.seek(read.offset)
                _check_whole(read, file.readinto(read.into.data))


def _check_whole(read: Read, size: int) -> None:
    if size != read.into.nbytes:
        raise OSError(f"{read.path} is cut short. Run `jaxspeech prepare` to build it again.")
