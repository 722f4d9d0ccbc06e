"""Self-attention with relative positions in a narrow band (Shaw et al. 2018, arXiv:1803.02155)."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxspeech.ops.precision import Precision, compute_dtype, matmul, matmul_precision

_LONGEST_WHOLE, _QUERY_BLOCK = 256, 128
_EXCLUDED = -1e30  # Finite, so that a row of padding gives numbers and not NaN.


def attend(
    query: Array,
    key: Array,
    value: Array,
    mask: Array,
    relative: tuple[Array, Array] | None = None,
    *,
    reach: int | None = None,
    drop: Callable[..., Array] = lambda weights, origin: weights,
    precision: Precision = "float32",
) -> Array:
    """Attention over `[batch, time, heads, depth]`, in memory that is linear in time.

    Args:
        mask: Boolean `[batch, time]`: the keys that exist.
        relative: What to add to the key and to the value at each offset from -w to w, both
            `[2w + 1, depth]`. Further offsets get nothing.
        reach: The largest offset that a query sees.
        drop: Dropout for a block of the weights `[batch, heads, queries, keys]`, given its origin.
    """
    batch, time, heads, depth = query.shape
    size = time if time <= _LONGEST_WHOLE else _QUERY_BLOCK
    blocks, window = -(-time // size), len(relative[0]) // 2 if relative else 0
    einsum = functools.partial(jnp.einsum, precision=matmul_precision(precision))

    # With a margin of absent keys, every block's band lies in one run of columns.
    is_local = reach is not None and blocks > 1
    sight = max(reach or 0, window) if is_local else window
    span = (size if is_local else blocks * size) + 2 * sight  # The keys that a block looks at.

    def padded(x: Array, before: int, after: int) -> Array:
        widths = (0, 0), (before, blocks * size - time + after)
        return jnp.pad(x, widths + ((0, 0),) * (x.ndim - 2))

    query = padded(query * depth**-0.5, 0, 0).swapaxes(1, 2)
    key, value, present = (padded(x, window, 2 * sight - window) for x in (key, value, mask))
    key, value, present = key.swapaxes(1, 2), value.swapaxes(1, 2), present[:, None, None]

    def run(block: Array | int) -> Array:
        start = block * size
        first = jnp.maximum(start + window - sight, 0) if is_local else 0
        seen = functools.partial(lax.dynamic_slice_in_dim, start_index=first, slice_size=span)
        band = functools.partial(
            lax.dynamic_slice_in_dim,
            start_index=start - first,
            slice_size=size + 2 * window,
            axis=-1,
        )
        queries, keys = lax.dynamic_slice_in_dim(query, start, size, axis=2), seen(key, axis=2)
        scores = einsum("bhqd,bhkd->bhqk", queries, keys, preferred_element_type=jnp.float32)
        if relative:
            near = band(scores) + _to_diagonals(matmul(queries, relative[0].T, precision))
            scores = lax.dynamic_update_slice_in_dim(scores, near, start - first, axis=-1)
        visible = seen(present, axis=3)
        if reach is not None:
            offsets = first + jnp.arange(span) - window - (start + jnp.arange(size))[:, None]
            visible &= abs(offsets) <= reach
        scores += jnp.where(visible, 0, _EXCLUDED)
        weights = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
        # Dividing the result instead of the weights spares a pass over them.
        total = weights.sum(-1, keepdims=True)
        weights = drop(weights, origin=(0, start, first)).astype(compute_dtype(precision))
        mixed = einsum("bhqk,bhkd->bhqd", weights, seen(value, axis=2))
        if relative:
            mixed += matmul(_from_diagonals(band(weights)), relative[1], precision)
        return (mixed / total).astype(mixed.dtype).swapaxes(1, 2)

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
