"""Running a local function over a long sequence in bounded memory."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxspeech.ops.backend import is_cpu

_CACHED_VALUES = 1 << 18  # In one array, so that a few such arrays fit a CPU's last cache.
_LEAST_REACHES = 48  # In one window, so that its margins cost little.
_ACCELERATOR_ROWS = 8


def map_windows(
    function: Callable[..., Array], sequences: Sequence[Array], size: int, reach: int
) -> Array:
    """`function(*sequences)` on `[batch, time, ...]` arrays, `size` frames at a time.

    The result is exact if no output depends on frames further than `reach` away, and `function`
    treats zeros as lying beyond the end: pass it a mask among the sequences. It may give several
    outputs for each frame.
    """
    batch, time = sequences[0].shape[:2]
    windows = -(-time // size)
    widths = (0, 0), (reach, windows * size - time + reach)
    padded = [jnp.pad(x, widths + ((0, 0),) * (x.ndim - 2)) for x in sequences]

    def run(start: Array) -> Array:
        pieces = (lax.dynamic_slice_in_dim(x, start, size + 2 * reach, axis=1) for x in padded)
        output = function(*pieces)
        rate = output.shape[1] // (size + 2 * reach)
        return output[:, rate * reach : rate * (reach + size)]

    outputs = lax.map(run, jnp.arange(windows) * size).swapaxes(0, 1)
    return outputs.reshape(batch, -1, *outputs.shape[3:])[:, : time * outputs.shape[2] // size]


def map_in_cache(
    function: Callable[..., Array], sequences: Sequence[Array], reach: int, values_per_frame: int
) -> Array:
    """`function(*sequences)`, on a CPU in windows whose intermediate values stay in the cache."""
    time = sequences[0].shape[1]
    windows = round(time / max(_CACHED_VALUES // values_per_frame, _LEAST_REACHES * reach))
    if windows <= 1 or not is_cpu():
        return function(*sequences)
    return map_windows(function, sequences, -(-time // windows), reach)


def rows_at_once() -> int:
    """How many sequences keep the local devices busy. A CPU gains nothing from a second one."""
    return jax.local_device_count() * (1 if is_cpu() else _ACCELERATOR_ROWS)
