"""The one scan that runs every solver."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Denoiser = Callable[[Array, Array, Any], Array]
"""`(x [batch, time, channels], t [batch], condition)` to a prediction shaped like `x`."""

Memory = TypeVar("Memory")
Row = TypeVar("Row")


@dataclasses.dataclass(frozen=True)
class StagedDenoiser:
    """A denoiser in two parts, so that a solver can embed all its times before the loop."""

    embed_time: Callable[[Array], Any]  # [n] times to a pytree of [n, ...]
    predict: Callable[[Array, Any, Any], Array]  # x, that pytree for the batch, condition

    def __call__(self, x: Array, t: Array, condition: Any) -> Array:
        return self.predict(x, self.embed_time(t), condition)


def as_staged(denoiser: Denoiser) -> StagedDenoiser:
    if isinstance(denoiser, StagedDenoiser):
        return denoiser
    return StagedDenoiser(lambda t: t, denoiser)


def solve(
    denoiser: Denoiser,
    x: Array,
    condition: Any,
    times: np.ndarray,
    step: Callable[[Array, Array, Memory, Row], tuple[Array, Memory]],
    memory: Memory,
    rows: Row,
    trajectory: bool = False,
) -> Array:
    """Calls the denoiser once per time, and lets `step` choose where to call it next.

    One call per iteration means that the network is compiled once, whatever the solver's order.

    Args:
        denoiser: Called as `denoiser(x, t, condition)`.
        x: `[batch, time, channels]`, the start.
        condition: Any pytree, passed through to the denoiser.
        times: `[calls]`.
        step: `(x, prediction, memory, row)` to the next `x` and memory. All float32.
        memory: What the solver keeps between calls, at its start.
        rows: A pytree of `[calls, ...]` arrays: each call's coefficients.
        trajectory: Gives every `x`, `[calls + 1, batch, time, channels]`, and not only the last.
    """
    staged = as_staged(denoiser)

    def call(state: tuple[Array, Memory], inputs: tuple[Any, Row]) -> tuple[Any, Any]:
        (x, memory), (time, row) = state, inputs
        time = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(x), *leaf.shape)), time)
        prediction = staged.predict(x, time, condition).astype(jnp.float32)
        return step(x, prediction, memory, row), x if trajectory else None

    embedded = staged.embed_time(jnp.asarray(times, jnp.float32))
    (x, _), earlier = lax.scan(
        call, jax.tree.map(as_float32, (x, memory)), jax.tree.map(as_float32, (embedded, rows))
    )
    return jnp.concatenate([earlier, x[None]]) if trajectory else x


def as_float32(array: Any) -> Array:
    """Floats become float32; flags and indices stay as they are."""
    array = jnp.asarray(array)
    return array.astype(jnp.float32) if jnp.issubdtype(array.dtype, jnp.floating) else array
