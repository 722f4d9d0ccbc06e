"""Embeddings without parameters."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def sinusoidal(position: Array, width: int) -> Array:
    """`[...]` positions, whole or fractional, to `[..., width]`: sines, then cosines."""
    frequencies = np.geomspace(1.0, 1e-4, width // 2, dtype=np.float32)
    angles = jnp.asarray(position, jnp.float32)[..., None] * frequencies
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)
