"""What a file may make us allocate or nest. Every limit is far above real use."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

MOST_EXPANSION = 16  # Times a checkpoint's own size,
ALWAYS_ALLOWED_BYTES = 1 << 24  # unless it stays below this.
MOST_NESTING = 64
MOST_VALUES = 1 << 23  # In one file, counting a shared one wherever it stands.
MOST_CONFIG_BYTES = {"yaml": 1 << 20, "json": 1 << 26}
MOST_ARRAY_BYTES = 1 << 31  # In one `.npz`.
MOST_AUDIO_SECONDS = 6 * 3600


def check_claim(claimed: int, file_size: int) -> None:
    if claimed > max(MOST_EXPANSION * file_size, ALWAYS_ALLOWED_BYTES):
        raise ValueError(f"it claims {claimed:,} bytes of data but has only {file_size:,}")


def plain_children(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    return value if isinstance(value, list | tuple | set | frozenset) else ()


def check_tree(root: Any, children: Callable[[Any], Iterable[Any]] = plain_children) -> int:
    """Refuses what is too deep, circular or, once its shared parts are repeated, too large.

    Returns the bytes of its arrays, repeated likewise.
    """
    known: dict[int, tuple[int, int, int]] = {}  # Values, bytes and levels, by identity.

    def measure(node: Any, depth: int) -> tuple[int, int, int]:
        if depth + known.get(id(node), (0,))[-1] > MOST_NESTING:
            raise ValueError(f"it nests more than {MOST_NESTING} levels deep")
        if id(node) not in known:
            own = 1, node.nbytes if isinstance(node, np.ndarray) else 0, -1
            parts = [measure(child, depth + 1) for child in children(node)]
            values, sizes, levels = zip(own, *parts, strict=True)
            if sum(values) > MOST_VALUES:
                raise ValueError(f"it unfolds to more than {MOST_VALUES:,} values")
            known[id(node)] = sum(values), sum(sizes), max(levels) + 1
        return known[id(node)]

    return measure(root, 0)[1]
