"""Keeping freed memory mapped while a CPU trains."""

import contextlib
import ctypes
import os
import platform
from collections.abc import Iterator

from jaxspeech.ops.backend import is_cpu

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -2, -3, -4  # `mallopt`'s names.
# Where glibc's own thresholds end up, which stop adapting once any is set.
_USUAL = {_TRIM_THRESHOLD: 1 << 26, _TOP_PAD: 1 << 17, _MMAP_THRESHOLD: 1 << 25, _MMAP_MAX: 1 << 16}
_KEEPING = _USUAL | {_TRIM_THRESHOLD: 2**31 - 1, _TOP_PAD: 1 << 26, _MMAP_MAX: 0}


@contextlib.contextmanager
def reusing_memory() -> Iterator[None]:
    """XLA allocates each step's working memory anew, and glibc gives such large blocks back to the
    system at once. Mapping them again takes a fifth of the step."""
    is_tuned = any(name.startswith("MALLOC_") for name in os.environ)
    if is_tuned or not is_cpu() or platform.libc_ver()[0] != "glibc":
        yield
        return
    library = ctypes.CDLL(None)
    for setting in _KEEPING.items():
        library.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _USUAL.items():
            library.mallopt(*setting)
