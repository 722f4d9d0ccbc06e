"""Running a local function over a long sequence in bounded memory."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax


def map_windows(
    function: Callable[..., Array], sequences: Sequence[Array], size: int, reach: int
) -> Array:
    """`function(*sequences)` on `[batch, time, ...]` arrays, `size` frames at a time.

    The result is exact if no output depends on frames further than `reach` away, and `function`
    treats zeros as lying beyond the end: pass it a mask among the sequences.
    """
    batch, time = sequences[0].shape[:2]
    windows = -(-time // size)
    widths = (0, 0), (reach, windows * size - time + reach)
    padded = [jnp.pad(x, widths + ((0, 0),) * (x.ndim - 2)) for x in sequences]

    def run(start: Array) -> Array:
        pieces = (lax.dynamic_slice_in_dim(x, start, size + 2 * reach, axis=1) for x in padded)
        return function(*pieces)[:, reach : reach + size]

    outputs = lax.map(run, jnp.arange(windows) * size).swapaxes(0, 1)
    return outputs.reshape(batch, windows * size, *outputs.shape[3:])[:, :time]
