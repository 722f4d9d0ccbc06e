"""DPM-Solver, singlestep and multistep, and UniPC. Each makes one denoiser call per move."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxspeech.sampling.driver import Denoiser, solve
from jaxspeech.sampling.moves import Form, Moves, moves_between, output_weights, successive_moves
from jaxspeech.sampling.schedule import Grid

# With fewer moves than this, extrapolating over the last, longest one is unstable.
_FEW_MOVES = 10


def dpm_solver_singlestep(
    denoiser: Denoiser,
    x: Array,
    condition: Any,
    grid: Grid,
    *,
    form: Form = "noise",
    trajectory: bool = False,
) -> Array:
    """Third-order DPM-Solver (Lu et al. 2022, arXiv:2206.00927, algorithm 2).

    Moves come in groups of three, with a smaller tail. Every move in a group starts from the
    group's first node, corrected by how much the output has changed since then.
    """
    threes, tail = divmod(grid.moves, 3)
    groups = [3] * threes + [tail] if tail else [3] * (threes - 1) + [2, 1]
    stage = np.concatenate([np.arange(size) for size in groups])
    call = np.arange(grid.moves)
    moves = moves_between(grid, call - stage, call + 1, form)
    share = np.where(np.repeat(groups, groups) == 3, moves.phi2, 1 / 2)
    slope = share * moves.span / np.roll(moves.span, 1)

    def step(x: Array, noise: Array, first: Any, row: Any) -> tuple[Array, Any]:
        move, weights, slope, opens_group = row
        output = weights[0] * x + weights[1] * noise
        first_x = jnp.where(opens_group, x, first[0])
        first_output = jnp.where(opens_group, output, first[1])
        blended = first_output + slope * (output - first_output)
        return move(first_x, blended), (first_x, first_output)

    rows = moves, output_weights(grid, form), slope, stage == 0
    return solve(denoiser, x, condition, grid.times[:-1], step, (x, x), rows, trajectory)


def dpm_solver_multistep(
    denoiser: Denoiser,
    x: Array,
    condition: Any,
    grid: Grid,
    *,
    form: Form = "data",
    trajectory: bool = False,
) -> Array:
    """Second-order multistep DPM-Solver++ (Lu et al. 2022, arXiv:2211.01095, algorithm 2)."""
    moves = successive_moves(grid, form)
    slope = _extrapolation(moves, last_too=grid.moves >= _FEW_MOVES)

    def step(x: Array, noise: Array, previous: Array, row: Any) -> tuple[Array, Array]:
        move, weights, slope = row
        output = weights[0] * x + weights[1] * noise
        return _predict(x, output, previous, move, slope), output

    rows = moves, output_weights(grid, form), slope
    return solve(denoiser, x, condition, grid.times[:-1], step, jnp.zeros_like(x), rows, trajectory)


def unipc(
    denoiser: Denoiser, x: Array, condition: Any, grid: Grid, *, trajectory: bool = False
) -> Array:
    """Second-order UniPC with B(h) = e^h - 1 (Zhao et al. 2023, arXiv:2302.04867).

    It predicts as the multistep solver does, and the next call's output corrects that move.
    """
    moves = successive_moves(grid, "data")
    slope = _extrapolation(moves, last_too=False)

    # The corrector's weights for the output before the move's start, and for the one at its end.
    ratio = -np.roll(moves.span, 1) / moves.span
    second_moment = 2 * moves.phi2 / moves.span - 1 / np.expm1(moves.span)
    behind = (moves.phi2 - second_moment) / (1 - ratio)
    ahead = moves.phi2 - behind
    behind[0], ahead[0] = 0, 1 / 2
    # The prediction has already used `slope` of the earlier difference.
    corrections = moves.push[:, None] * np.stack([-behind / ratio - slope, ahead], axis=1)
    corrections = np.vstack([[0, 0], corrections[:-1]])

    def step(x: Array, noise: Array, history: Any, row: Any) -> tuple[Array, Any]:
        (previous, older), (move, weights, slope, correction) = history, row
        output = weights[0] * x + weights[1] * noise
        x -= correction[0] * (previous - older) + correction[1] * (output - previous)
        return _predict(x, output, previous, move, slope), (output, previous)

    rows = moves, output_weights(grid, "data"), slope, corrections
    return solve(
        denoiser, x, condition, grid.times[:-1], step, (jnp.zeros_like(x),) * 2, rows, trajectory
    )


def _extrapolation(moves: Moves, *, last_too: bool) -> np.ndarray:
    """`[moves]`: the share of the output's last change that carries it to each move's middle."""
    slope = np.append(0, moves.span[1:] / moves.span[:-1] / 2)
    if not last_too:
        slope[-1] = 0
    return slope


def _predict(x: Array, output: Array, previous: Array, move: Any, slope: Array) -> Array:
    return move(x, output + slope * (output - previous))
