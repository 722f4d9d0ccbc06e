"""Compiled programs that outlive a command.

JAX's persistent cache spares compiling, but not tracing and lowering, which take most of a short
command's time. So on one CPU device, whole executables are kept too, by a key that needs no trace.
"""

import contextlib
import functools
import hashlib
import logging
import math
import os
import pickle
import platform
import time
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import platformdirs
from jax.experimental import serialize_executable

from jaxspeech import storage

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_BYTES = 1 << 31  # Of JAX's cache.
_WORTH_CACHING = "jax_persistent_cache_min_compile_time_secs"
_KEPT_SECONDS = 30 * 24 * 3600

_store: "_Store | None" = None


def program(*static: int, donated: tuple[int, ...] = ()) -> Callable[[Callable[..., T]], Any]:
    """`jax.jit` with those static arguments, whose `repr` must say all that they hold."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        jitted = jax.jit(function, static_argnums=static, donate_argnums=donated)

        @functools.wraps(function)
        def call(*arguments: Any) -> T:
            return _store.call(jitted, static, arguments) if _store else jitted(*arguments)

        return call

    return decorate


def remembered(key: object, compute: Callable[[], T]) -> T:
    """`compute()`, or what an earlier command got for a key with the same `repr`."""
    return _store.remembered(key, compute) if _store else compute()


@contextlib.contextmanager
def kept_on_disk() -> Iterator[None]:
    """In JAX's cache folder if one is set, and otherwise in the user's. It touches no device."""
    global _store
    given = jax.config.values["jax_compilation_cache_dir"]
    folder = Path(given) if given else platformdirs.user_cache_path("jaxspeech")
    if jax.config.values["jax_enable_compilation_cache"] and not storage.is_remote(given or ""):
        with contextlib.suppress(OSError):  # A home that cannot be written only costs time.
            folder.mkdir(0o700, parents=True, exist_ok=True)
            _store = _Store(folder / "jaxspeech-programs")
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update(_WORTH_CACHING, 0)
            if not given:
                jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
    try:
        yield
    finally:
        _store = None


class _Store:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, exist_ok=True)
        self._folder, self._loaded, self._is_warm = folder, dict[Any, Any](), True

    def call(self, jitted: Any, static: tuple[int, ...], arguments: tuple[Any, ...]) -> Any:
        dynamic = [each for place, each in enumerate(arguments) if place not in static]
        leaves, structure = jax.tree.flatten(dynamic)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return jitted(*arguments)
        types = tuple((np.shape(x), getattr(x, "dtype", type(x))) for x in leaves)
        name = jitted.__module__, jitted.__name__
        key = name, *(arguments[place] for place in static), structure, types
        if key not in self._loaded:
            stored = self.remembered(key, lambda: self._compile(jitted, arguments))
            self._loaded[key] = stored and serialize_executable.deserialize_and_load(*stored)
        return self._loaded[key](*dynamic) if self._loaded[key] else jitted(*arguments)

    def remembered(self, key: object, compute: Callable[[], T]) -> T:
        path = self._folder / hashlib.sha256(repr((_environment(), key)).encode()).hexdigest()
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            if hashlib.sha256(content[32:]).digest() == content[:32]:
                os.utime(path)
                return pickle.loads(content[32:])
        value = compute()
        content = pickle.dumps(value)
        with contextlib.suppress(OSError):
            storage.write_bytes(path, hashlib.sha256(content).digest() + content)
        return value

    def _compile(self, jitted: Any, arguments: tuple[Any, ...]) -> Any:
        """The executable, or None where JAX's own cache must do."""
        if self._is_warm:
            log.info("Compiling for this model and length. Later commands reuse the result.")
            self._is_warm = False
            self._forget_unused()
        if jax.device_count() > 1 or jax.default_backend() != "cpu":
            return None
        lowered = jitted.lower(*arguments)
        if "lapack_" in lowered.as_text():  # Only lowering loads that library.
            return None
        # An executable that comes from JAX's cache cannot be saved again. So this one gets a key of
        # its own there, by an option that changes no result, and is not written under it.
        jax.config.update(_WORTH_CACHING, math.inf)
        try:
            compiled = lowered.compile({"xla_cpu_parallel_codegen_split_count": 31})
        finally:
            jax.config.update(_WORTH_CACHING, 0)
        return serialize_executable.serialize(compiled)

    def _forget_unused(self) -> None:
        for path in self._folder.glob("[0-9a-f]" * 64):
            with contextlib.suppress(OSError):
                if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    path.unlink()


@functools.cache
def _environment() -> str:
    """All that shapes a program beside its arguments: our code, the libraries and the machine."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    facts = (
        [path.read_bytes() for path in sources],
        [metadata.version(name) for name in ("jax", "jaxlib", "flax", "numpy")],
        sorted(item for item in os.environ.items() if item[0].startswith(("XLA_", "JAX"))),
        [platform.node(), platform.python_version(), os.cpu_count(), jax.devices()],
        np.show_config("dicts")["SIMD Extensions"],
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()
