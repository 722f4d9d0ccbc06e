"""Loads the next batches onto the devices while a step runs."""

import collections
import itertools
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

AHEAD = 3


def prefetched(
    load: Callable[[int], T], steps: Iterable[int]
) -> Generator[tuple[T, float], None, None]:
    """`load(step)` in order, each with the seconds that were spent waiting for it."""
    pool = ThreadPoolExecutor(AHEAD, "jaxspeech-data")
    try:
        submitted = (pool.submit(load, step) for step in steps)
        pending = collections.deque(itertools.islice(submitted, AHEAD))
        while pending:
            start = time.monotonic()
            batch = pending.popleft().result()
            waited = time.monotonic() - start
            pending.extend(itertools.islice(submitted, 1))
            yield batch, waited
    finally:
        pool.shutdown(cancel_futures=True)
