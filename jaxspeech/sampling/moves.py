"""The exact first-order move between two nodes, on which the deterministic solvers build.

The diffusion ODE is linear apart from the network's output m (Lu et al. 2022, arXiv:2206.00927,
section 3.1), so holding m fixed gives `x_end = keep * x_start - push * m`. In the noise form, m is
the predicted noise. In the data form (arXiv:2211.01095), it is the clean data that follows from it.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from jax import Array

from jaxspeech.sampling.schedule import Grid

Form = Literal["noise", "data"]


class Moves(NamedTuple):
    """Each field is `[moves]`."""

    keep: np.ndarray
    push: np.ndarray
    span: np.ndarray  # The change in ln(alpha / sigma), negated in the data form.

    def __call__(self, x: Array, output: Array) -> Array:
        """Makes one move."""
        return self.keep * x - self.push * output

    @property
    def phi2(self) -> np.ndarray:
        """What a change in m over the move adds to `push`, as a share of it. Near 1/2."""
        return 1 / self.span - 1 / np.expm1(self.span)


def moves_between(grid: Grid, start: Any, end: Any, form: Form = "noise") -> Moves:
    """The moves between `[moves]` pairs of node indices, which may be NumPy's or traced."""
    xp = start.__array_namespace__()
    kept, pushed = (grid.alpha, grid.sigma) if form == "noise" else (grid.sigma, grid.alpha)
    kept, pushed, log_ratio = map(xp.asarray, (kept, pushed, np.log(kept / pushed)))
    span = log_ratio[end] - log_ratio[start]
    return Moves(kept[end] / kept[start], pushed[end] * xp.expm1(span), span)


def successive_moves(grid: Grid, form: Form = "noise") -> Moves:
    """The move from each node to the next."""
    start = np.arange(grid.moves)
    return moves_between(grid, start, start + 1, form)


def output_weights(grid: Grid, form: Form) -> np.ndarray:
    """`[moves, 2]`: the weights of x and of the predicted noise in m, at all nodes but the last."""
    alpha, sigma = grid.alpha[:-1], grid.sigma[:-1]
    if form == "noise":
        return np.tile([0.0, 1.0], (grid.moves, 1))
    return np.stack([1 / alpha, -sigma / alpha], axis=1)
