"""Steering XLA's fusion where it goes wrong."""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxspeech.ops.backend import is_cpu

T = TypeVar("T")


def compute_once(function: Callable[..., T], *operands: Array, weights: Array) -> T:
    """`function(*operands)`, written to memory instead of being recomputed by each reader.

    XLA's CPU back end fuses a chain of cheap sums into every reader, so layer n of an unrolled
    residual stack adds up all n residuals again. It removes optimisation barriers before it fuses,
    but it cannot fuse across a conditional. Both branches here are the same, and the choice
    between them reads any `weights`, which the compiler cannot foresee and every device holds.
    """
    if not is_cpu():
        return function(*operands)
    return lax.cond(jnp.isnan(weights.ravel()[0]), function, function, *operands)
