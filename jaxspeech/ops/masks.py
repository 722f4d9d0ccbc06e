"""Masks that keep padding out of results."""

import jax.numpy as jnp
from jax import Array


def sequence_mask(lengths: Array, size: int) -> Array:
    """`[batch]` lengths to a boolean `[batch, size]` that is true within each item."""
    return jnp.arange(size) < lengths[..., None]


def zero_padding(x: Array, mask: Array | None) -> Array:
    """Zeroes `[batch, time, ...]` where the `[batch, time]` mask is false, NaNs included."""
    if mask is None:
        return x
    return jnp.where(mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), x, 0)


def masked_mean(x: Array, mask: Array | None) -> Array:
    """The mean of `[batch, time, channels]` over the frames that the mask keeps."""
    if mask is None:
        return x.mean()
    return zero_padding(x, mask).sum() / (jnp.maximum(mask.sum(), 1) * x.shape[-1])
