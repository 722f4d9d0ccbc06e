"""Steering XLA's fusion where it goes wrong."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxspeech.ops.backend import is_cpu

T = TypeVar("T")

_SMALL = 1 << 13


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


def read_once(sliced: T) -> T:
    """A scan's slice of its inputs, with the small arrays, such as biases, written to memory.

    XLA's CPU back end does not vectorise a loop that broadcasts a dynamic slice, which makes a gate
    four times slower. The other branch is taken only where a NaN has spoilt the result anyway.
    """
    leaves, structure = jax.tree.flatten(sliced)
    small = {i: x for i, x in enumerate(leaves) if 0 < x.size <= _SMALL}
    if not (small and is_cpu()):
        return sliced
    is_spoilt = jnp.isnan(next(x for x in leaves if x.dtype == jnp.float32).ravel()[0])
    small = lax.cond(is_spoilt, lambda own: jax.tree.map(jnp.negative, own), lambda own: own, small)
    return jax.tree.unflatten(structure, [small.get(i, x) for i, x in enumerate(leaves)])
