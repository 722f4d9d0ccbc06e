"""Rotary positions (Su et al. 2021, arXiv:2104.09864)."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def rotate(x: Array) -> Array:
    """Turns `[batch, time, heads, depth]` so that dot products depend on offsets alone."""
    _, time, _, depth = x.shape
    frequencies = np.geomspace(1.0, 1e-4, depth // 2, endpoint=False)
    angles = np.arange(time)[:, None, None] * frequencies
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    real, imaginary = jnp.split(x, 2, axis=-1)
    turned = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    return jnp.concatenate(turned, axis=-1).astype(x.dtype)
