"""Steering XLA's fusion where it goes wrong."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax


def compute_once(function: Callable[..., Array], first: Array, *rest: Array) -> Array:
    """`function(first, *rest)`, written to memory instead of being recomputed by each reader.

    XLA's CPU back end fuses a chain of cheap sums into every reader, so layer n of an unrolled
    residual stack adds up all n residuals again. It removes optimisation barriers before it fuses,
    but it cannot fuse across a conditional. Both branches here give the same result.
    """
    if jax.default_backend() != "cpu":
        return function(first, *rest)
    opaque = jnp.isnan(first[(0,) * first.ndim])
    return lax.cond(opaque, function, function, first, *rest)
