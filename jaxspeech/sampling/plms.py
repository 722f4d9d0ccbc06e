"""DDIM, and PLMS, which makes the same move with a blend of past predictions."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxspeech.sampling.driver import Denoiser, solve
from jaxspeech.sampling.moves import moves_between, successive_moves
from jaxspeech.sampling.schedule import Grid

# Weights of the newest prediction and the three before it, by call. The last row repeats.
_PLMS_BLENDS = np.array(
    [
        [1, 0, 0, 0],  # a trial of the first move
        [1 / 2, 1 / 2, 0, 0],  # the first move again, by Heun's rule
        [3 / 2, -1 / 2, 0, 0],  # Adams-Bashforth from here on
        [23 / 12, -16 / 12, 5 / 12, 0],
        [55 / 24, -59 / 24, 37 / 24, -9 / 24],
    ]
)


def ddim(
    denoiser: Denoiser, x: Array, condition: Any, grid: Grid, *, trajectory: bool = False
) -> Array:
    """DDIM (Song et al. 2021, arXiv:2010.02502) from `x` `[batch, time, channels]`."""

    def step(x: Array, noise: Array, memory: None, move: Any) -> tuple[Array, None]:
        return move(x, noise), memory

    return solve(
        denoiser, x, condition, grid.times[:-1], step, None, successive_moves(grid), trajectory
    )


def plms(
    denoiser: Denoiser, x: Array, condition: Any, grid: Grid, *, trajectory: bool = False
) -> Array:
    """PLMS (Liu et al. 2022, arXiv:2202.09778) from `x` `[batch, time, channels]`."""
    start, node, blends, redo = plms_plan(np.arange(grid.moves + 1))
    rows = moves_between(grid, start, start + 1), blends, redo
    return solve(
        denoiser, x, condition, grid.times[node], plms_step, plms_memory(x), rows, trajectory
    )


def plms_plan(call: Any) -> tuple[Any, Any, Any, Any]:
    """For calls by number: the node that a move leaves, the node of the call, its blend `[..., 4]`,
    and whether it makes the first move again. They may be NumPy's or traced."""
    xp = call.__array_namespace__()
    start, redo = xp.maximum(call - 1, 0), call == 1
    blends = xp.asarray(_PLMS_BLENDS)[xp.minimum(call, len(_PLMS_BLENDS) - 1)]
    return start, xp.where(redo, 1, start), blends, redo


def plms_memory(x: Array) -> Any:
    return x, (jnp.zeros_like(x),) * 3


def plms_step(x: Array, noise: Array, memory: Any, row: Any) -> tuple[Array, Any]:
    (previous_x, history), (move, blend, redo) = memory, row
    recent = noise, *history
    blended = sum(blend[i] * past for i, past in enumerate(recent))
    # The trial's end point and its prediction serve one average and are then forgotten.
    origin = jnp.where(redo, previous_x, x)
    history = tuple(jnp.where(redo, *pair) for pair in zip(history, recent, strict=False))
    return move(origin, blended), (x, history)
