"""Host-side padding to a few lengths, so that new inputs rarely cause a compilation."""

from collections.abc import Sequence

import numpy as np

SHORTEST_BUCKET = 32


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def bucket_length(length: int) -> int:
    """Rounds up to one of four lengths per doubling, which wastes 9% on average."""
    step = 1 << max((length - 1).bit_length() - 3, 0)
    return max(round_up(length, step), SHORTEST_BUCKET)


def resize(array: np.ndarray, *sizes: int) -> np.ndarray:
    """Cuts or zero-pads the leading axes to `sizes`."""
    sizes = sizes[: array.ndim]
    resized = np.zeros((*sizes, *array.shape[len(sizes) :]), array.dtype)
    kept = tuple(slice(min(new, old)) for new, old in zip(sizes, array.shape, strict=False))
    resized[kept] = array[kept]
    return resized


def stack_padded(rows: Sequence[np.ndarray], size: int | None = None) -> np.ndarray:
    """`[time, ...]` arrays to `[rows, size, ...]`, by default as long as the longest."""
    size = size or max(map(len, rows))
    return np.stack([resize(row, size) for row in rows])
