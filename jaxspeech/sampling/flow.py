"""Runge-Kutta solvers for a rectified flow (Liu et al. 2022, arXiv:2209.03003).

Time 0 is data and time 1 is noise. The network predicts the velocity, noise less data.
"""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxspeech.errors import InputError, suggest
from jaxspeech.sampling.driver import Denoiser, solve

FlowSampler = Literal["euler", "midpoint", "rk4"]

# How far into a step each call is made, along the velocity before it, and that call's weight.
STAGES: dict[FlowSampler, tuple[list[float], list[float]]] = {
    "euler": ([0], [1]),
    "midpoint": ([0, 1 / 2], [0, 1]),
    "rk4": ([0, 1 / 2, 1 / 2, 1], [1 / 6, 1 / 3, 1 / 3, 1 / 6]),
}


def reflow(
    denoiser: Denoiser,
    x: Array,
    condition: Any,
    steps: int = 32,
    *,
    sampler: FlowSampler = "euler",
    sigma_max: float = 1.0,
    trajectory: bool = False,
) -> Array:
    """Follows the flow from time `sigma_max` to 0.

    Args:
        denoiser: Predicts the velocity, as `denoiser(x, t, condition)`.
        x: `[batch, time, channels]`: `(1 - sigma_max) * data + sigma_max * noise`.
        condition: Any pytree, passed through to the denoiser.
        steps: Of equal length.
        sampler: Of order 1, 2 or 4, with that many calls a step.
        sigma_max: The time of `x`.
    """
    if sampler not in STAGES:
        raise InputError(f"Unknown sampler {sampler!r}. {suggest(str(sampler), STAGES)}")
    places, weights = (np.tile(np.array(column, float), steps) for column in STAGES[sampler])
    size, calls_per_step = -sigma_max / steps, len(places) // steps
    times = sigma_max + size * (np.arange(steps).repeat(calls_per_step) + places)
    ahead = np.roll(places, -1)

    def step(_: Array, velocity: Array, memory: Any, row: Any) -> tuple[Array, Any]:
        (start, end), (weight, reach, closes_step) = memory, row
        end += weight * velocity
        start = jnp.where(closes_step, end, start)
        return start + reach * velocity, (start, end)

    rows = size * weights, size * ahead, ahead == 0
    return solve(denoiser, x, condition, times.clip(0), step, (x, x), rows, trajectory)
