"""Dropout whose draws depend on a cell's position alone, never on padding or sharding."""

from collections.abc import Sequence

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


@flax.struct.dataclass
class Dropout:
    """One stream of draws per row.

    A draw is a hash of its indices. That is far cheaper than `jax.random`, and a gradient can
    repeat it instead of storing the mask.
    """

    seeds: Array | None = None  # [batch] uint32

    @classmethod
    def from_keys(cls, keys: Array | None) -> "Dropout":
        if keys is None:
            return cls()
        return cls(jax.vmap(lambda key: jax.random.bits(key, dtype=jnp.uint32))(keys))

    def at(self, site: ArrayLike) -> "Dropout":
        """Independent streams for one of several places of use."""
        return self if self.seeds is None else Dropout(_hash(self.seeds, site))

    def __call__(self, x: Array, rate: float, origin: Sequence[ArrayLike] | None = None) -> Array:
        """Zeroes a share `rate` of `[batch, ...]`, and scales up the rest.

        If `x` is a piece of a larger array, `origin` is where it starts on each axis but the first.
        """
        if self.seeds is None or not rate:
            return x
        draws = self.seeds
        for axis, size in enumerate(x.shape[1:]):
            draws = _hash(draws[..., None], jnp.arange(size) + (origin[axis] if origin else 0))
        return jnp.where(draws >= np.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)


NO_DROPOUT = Dropout()


def _hash(seed: Array, index: ArrayLike) -> Array:
    """A golden-ratio counter through MurmurHash3's finaliser."""
    x = seed + (jnp.asarray(index).astype(jnp.uint32) + 1) * np.uint32(0x9E3779B9)
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16
