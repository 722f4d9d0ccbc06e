"""Noise schedules, and the grids of times on which solvers walk them. All float64, on the host."""

import dataclasses
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

FIRST_BETA = 1e-4


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """The nodes of one run, noisiest first. At a node, x = alpha * clean + sigma * noise."""

    times: np.ndarray  # [nodes], what the denoiser is told
    log_alpha: np.ndarray  # [nodes]

    @property
    def moves(self) -> int:
        return len(self.times) - 1

    @property
    def alpha(self) -> np.ndarray:
        return np.exp(self.log_alpha)

    @property
    def sigma(self) -> np.ndarray:
        return np.sqrt(-np.expm1(2 * self.log_alpha))


@dataclasses.dataclass(frozen=True, eq=False)
class Schedule:
    """A discrete variance-preserving forward process (Ho et al. 2020, arXiv:2006.11239)."""

    betas: np.ndarray  # [timesteps]

    @classmethod
    def linear(cls, timesteps: int = 1000, max_beta: float = 0.02) -> Self:
        return cls(np.linspace(FIRST_BETA, max_beta, timesteps))

    @classmethod
    def cosine(cls, timesteps: int = 1000, offset: float = 0.008) -> Self:
        """Nichol and Dhariwal 2021, arXiv:2102.09672, equation 17."""
        phase = (np.linspace(0, 1, timesteps + 1) + offset) / (1 + offset)
        signal = np.cos(phase * np.pi / 2) ** 2
        return cls(np.clip(1 - signal[1:] / signal[:-1], 0, 0.999))

    def __len__(self) -> int:
        return len(self.betas)

    def first(self, k_step: int) -> Self:
        """The least noisy `k_step` levels: the schedule of a shallow run."""
        return type(self)(self.betas[:k_step])

    def grid(self, times: np.ndarray) -> Grid:
        """Nodes at any times, with ln alpha interpolated between levels. Time -1 is clean data."""
        log_alpha = np.append(0, np.cumsum(np.log1p(-self.betas)) / 2)
        return Grid(times, np.interp(times, np.arange(-1, len(self)), log_alpha))

    def even_grid(self, steps: int) -> Grid:
        """For DPM-Solver and UniPC: `steps` equal moves from the last level to level 0."""
        return self.grid(np.linspace(len(self) - 1, 0, steps + 1))

    def strided_grid(self, steps: int | None = None, *, speedup: int = 1) -> Grid:
        """For DDIM and PLMS: `steps` equally spaced levels from 0 up, or every `speedup`-th."""
        if steps is None:
            levels = np.arange(0, len(self), speedup)
        else:
            levels = np.arange(steps) * len(self) // steps
        # Level 0 alone would hand the noise back untouched, so make one move over the whole range.
        return self.grid(levels[::-1]) if len(levels) > 1 else self.even_grid(1)

    def ancestral_grid(self, steps: int | None = None) -> Grid:
        """For DDPM: `steps` levels from the last one down (all by default), then clean data."""
        levels = np.linspace(len(self) - 1, 0, steps or len(self)).round()
        return self.grid(np.append(levels, -1))

    def scales(self, t: Array) -> tuple[Array, Array]:
        """Alpha and sigma at `[batch]` times, whole or fractional, shaped `[batch, 1, 1]`."""
        levels = self.grid(np.arange(len(self)))
        log_alpha = jnp.interp(t, levels.times.astype("f4"), levels.log_alpha.astype("f4"))
        log_alpha = log_alpha[:, None, None]
        return jnp.exp(log_alpha), jnp.sqrt(-jnp.expm1(2 * log_alpha))

    def add_noise(self, clean: Array, t: Array, noise: Array) -> Array:
        """The forward process on `[batch, time, channels]`, to `[batch]` times."""
        alpha, sigma = self.scales(t)
        return alpha * clean + sigma * noise
