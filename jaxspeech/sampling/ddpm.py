"""Ancestral sampling."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxspeech.randomness import fold_each, frame_noise, row_keys
from jaxspeech.sampling.driver import Denoiser, solve
from jaxspeech.sampling.moves import output_weights
from jaxspeech.sampling.schedule import Grid


def ddpm(
    denoiser: Denoiser,
    x: Array,
    condition: Any,
    grid: Grid,
    *,
    key: Array | None = None,
    step_noise: Array | None = None,
    clip: bool = True,
    trajectory: bool = False,
) -> Array:
    """DDPM (Ho et al. 2020, arXiv:2006.11239, equations 6 and 7).

    Args:
        denoiser: Predicts the noise, as `denoiser(x, t, condition)`.
        x: `[batch, time, channels]`, the start.
        condition: Any pytree, passed through to the denoiser.
        grid: Usually `schedule.ancestral_grid()`.
        key: One `jax.random.key`, or `[batch]` of them.
        step_noise: `[moves, batch, time, channels]`, to use in place of random draws.
        clip: Whether to hold each estimate of the clean data to [-1, 1].
    """
    if (key is None) == (step_noise is None):
        raise TypeError("ddpm takes exactly one of `key` and `step_noise`.")
    keys = row_keys(key, len(x)) if key is not None and _is_single(key) else key

    alpha, variance = grid.alpha, grid.sigma**2
    beta = -np.expm1(-2 * np.diff(grid.log_alpha))
    from_clean = beta * alpha[1:] / variance[:-1]
    from_x = np.sqrt(1 - beta) * variance[1:] / variance[:-1]
    spread = np.sqrt(beta * variance[1:] / variance[:-1])

    def step(x: Array, noise: Array, memory: None, row: Any) -> tuple[Array, None]:
        weights, from_clean, from_x, spread, index, draw = row
        clean = weights[0] * x + weights[1] * noise
        if clip:
            clean = jnp.clip(clean, -1, 1)
        if keys is not None:
            draw = frame_noise(fold_each(keys, index), x.shape)
        return from_clean * clean + from_x * x + spread * draw, memory

    weights = output_weights(grid, "data")
    rows = weights, from_clean, from_x, spread, np.arange(grid.moves), step_noise
    return solve(denoiser, x, condition, grid.times[:-1], step, None, rows, trajectory)


def _is_single(key: Array) -> bool:
    """A raw `PRNGKey` is a pair of integers, so one key has an axis where a typed key has none."""
    return key.ndim == (1 if key.dtype == jnp.uint32 else 0)
