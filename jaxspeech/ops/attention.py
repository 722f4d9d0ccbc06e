"""Self-attention with relative positions in a narrow band (Shaw et al. 2018, arXiv:1803.02155)."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxspeech.ops.precision import Precision, compute_dtype, matmul, matmul_precision

QUERY_BLOCK = 256
_EXCLUDED = -1e30  # Finite, so that a row of padding gives numbers and not NaN.


def attend(
    query: Array,
    key: Array,
    value: Array,
    mask: Array,
    relative: tuple[Array, Array] | None = None,
    *,
    reach: int | None = None,
    drop: Callable[[Array, Array | int], Array] = lambda weights, block: weights,
    precision: Precision = "float32",
) -> Array:
    """Attention over `[batch, time, heads, depth]`, in memory that is linear in time.

    Args:
        mask: Boolean `[batch, time]`: the keys that exist.
        relative: What to add to the key and to the value at each offset from -w to w, both
            `[2w + 1, depth]`. Further offsets get nothing.
        reach: The largest offset that a query sees.
        drop: Dropout for the weights `[batch, heads, queries, keys]` of a numbered block.
    """
    batch, time, heads, depth = query.shape
    size, window = min(time, QUERY_BLOCK), len(relative[0]) // 2 if relative else 0
    blocks = -(-time // size)
    einsum = functools.partial(jnp.einsum, precision=matmul_precision(precision))

    def padded(x: Array, margin: int) -> Array:
        widths = (0, 0), (margin, blocks * size - time + margin)
        return jnp.pad(x, widths + ((0, 0),) * (x.ndim - 2))

    # With a margin of absent keys, every block's band lies in one run of columns.
    query = padded(query * depth**-0.5, 0).swapaxes(1, 2)
    key, value = (padded(x, window).swapaxes(1, 2) for x in (key, value))
    present = padded(mask, window)[:, None, None, :]

    def run(block: Array | int) -> Array:
        start = block * size
        band = functools.partial(
            lax.dynamic_slice_in_dim, start_index=start, slice_size=size + 2 * window, axis=-1
        )
        queries = lax.dynamic_slice_in_dim(query, start, size, axis=2)
        scores = einsum("bhqd,bhkd->bhqk", queries, key, preferred_element_type=jnp.float32)
        if relative:
            near = band(scores) + _to_diagonals(matmul(queries, relative[0].T, precision))
            scores = lax.dynamic_update_slice_in_dim(scores, near, start, axis=-1)
        visible = present
        if reach is not None:
            offsets = jnp.arange(key.shape[2]) - window - (start + jnp.arange(size))[:, None]
            visible &= abs(offsets) <= reach
        weights = drop(jax.nn.softmax(jnp.where(visible, scores, _EXCLUDED)), block)
        weights = weights.astype(compute_dtype(precision))
        mixed = einsum("bhqk,bhkd->bhqd", weights, value)
        if relative:
            mixed += matmul(_from_diagonals(band(weights)), relative[1], precision)
        return mixed.swapaxes(1, 2)

    if blocks == 1:
        return run(0)
    # The gradient computes each block's weights again, since keeping them would be quadratic.
    mixed = lax.map(jax.checkpoint(run, prevent_cse=False), jnp.arange(blocks))
    return mixed.swapaxes(0, 1).reshape(batch, -1, heads, depth)[:, :time]


def _to_diagonals(band: Array) -> Array:
    """`[..., rows, width]` to `[..., rows, rows + width - 1]`, with row i moved i to the right."""
    *lead, rows, width = band.shape
    flat = _pad_end(band, rows).reshape(*lead, -1)
    return flat[..., :-rows].reshape(*lead, rows, rows + width - 1)


def _from_diagonals(matrix: Array) -> Array:
    """The inverse of `_to_diagonals`."""
    *lead, rows, columns = matrix.shape
    flat = _pad_end(matrix.reshape(*lead, -1), rows)
    return flat.reshape(*lead, rows, columns + 1)[..., : columns - rows + 1]


def _pad_end(x: Array, count: int) -> Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, count)])
