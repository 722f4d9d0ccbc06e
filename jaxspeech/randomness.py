"""Random draws that do not depend on padding, batching or the number of devices."""

import jax
import jax.numpy as jnp
from jax import Array


def row_keys(key: Array, rows: int, first: Array | int = 0) -> Array:
    """One key per row from row `first` on, `[rows]`. It does not depend on the other rows."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, first + jnp.arange(rows))


def seeded_keys(seeds: Array) -> Array:
    """`[batch, 2]` pairs of a seed and a row to `[batch]` keys."""
    return jax.vmap(jax.random.fold_in)(jax.vmap(jax.random.key)(seeds[:, 0]), seeds[:, 1])


def fold_each(keys: Array, data: int | Array) -> Array:
    """Derives an independent key from each of `keys`, `[batch]`."""
    return jax.vmap(jax.random.fold_in, (0, None))(keys, data)


def frame_noise(keys: Array, shape: tuple[int, ...], first: Array | int = 0) -> Array:
    """Normal noise `[batch, time, ...]`; each frame depends only on its row's key and its index.

    `first` is the first frame's index.
    """
    frame_keys = jax.vmap(lambda key: row_keys(key, shape[1], first))(keys)
    return jax.vmap(jax.vmap(lambda key: jax.random.normal(key, shape[2:], jnp.float32)))(
        frame_keys
    )
