"""Keeping freed memory mapped while a CPU trains."""

import contextlib
import ctypes
import os
import platform
from collections.abc import Iterator
from importlib.util import find_spec

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8  # `mallopt`'s names.
# Where glibc's own thresholds end up, which stop adapting once any is set.
_USUAL = {_TRIM_THRESHOLD: 1 << 26, _MMAP_THRESHOLD: 1 << 25, _MMAP_MAX: 1 << 16}
_KEEPING = _USUAL | {_TRIM_THRESHOLD: 2**31 - 1, _MMAP_MAX: 0, _ARENA_MAX: 1}


@contextlib.contextmanager
def reusing_memory() -> Iterator[None]:
    """Spares each step from mapping its working memory again, which takes a fifth of its time.

    XLA allocates that anew for each step, and glibc gives such large blocks back to the system at
    once. Only the main arena can keep them, so this must come before JAX starts its threads.
    """
    is_tuned = any(name.startswith("MALLOC_") for name in os.environ)
    if is_tuned or _may_accelerate() or platform.libc_ver()[0] != "glibc":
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


def _may_accelerate() -> bool:
    """Asking JAX would start it."""
    plugins = filter(find_spec, ("jax_plugins", "libtpu"))
    return os.environ.get("JAX_PLATFORMS") != "cpu" and any(plugins)
