"""What a network learns of noised data, and how it is sampled. It works with any network."""

import abc
from collections.abc import Collection
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxspeech.randomness import fold_each, frame_noise
from jaxspeech.sampling.driver import Denoiser, StagedDenoiser
from jaxspeech.settings import Settings

START_DRAW, STEP_DRAWS = 0, 1


class Run(Settings):
    """Everything about a sampling run that shapes the compiled program."""

    sampler: str = "dpm-solver++"
    steps: int | None = None  # Takes the place of `speedup`.
    speedup: int = 1
    depth: float = 1.0  # The share of the way to pure noise at which it starts.
    clip: bool = True
    trajectory: bool = False  # Whether it gives every state, on a new first axis.


class Objective(abc.ABC):
    """Data, noise and predictions are `[batch, time, channels]`, and times `[batch]`."""

    samplers: ClassVar[Collection[str]]
    time_scale: ClassVar[float]  # Spreads its times over a sinusoidal embedding's range.

    @abc.abstractmethod
    def times(self, quantiles: Array) -> Array:
        """The times to train at, from numbers that are uniform in [0, 1)."""

    @abc.abstractmethod
    def loss(
        self,
        network: Denoiser,
        clean: Array,
        condition: Any,
        t: Array,
        noise: Array,
        mask: Array | None = None,
    ) -> Array:
        """The mean error within the `[batch, time]` mask."""

    @abc.abstractmethod
    def sample(
        self,
        network: StagedDenoiser,
        run: Run,
        condition: Any,
        noise: Array,
        keys: Array,
        clean: Array | None = None,
    ) -> Array:
        """Denoises `noise`, or `clean` with that noise added. `keys` is `[batch]`."""


def for_dispatch(sampled: Array) -> Array:
    """A sample or a trajectory as `[batch, time, states, channels]`, which can be trimmed."""
    return jnp.moveaxis(sampled.reshape(-1, *sampled.shape[-3:]), 0, 2)


def from_dispatch(states: np.ndarray, run: Run) -> tuple[np.ndarray, np.ndarray | None]:
    """The sample and, if the run asked for it, its trajectory."""
    return states[:, :, -1], np.moveaxis(states, 2, 0) if run.trajectory else None


def start_noise(keys: Array, shape: tuple[int, ...]) -> Array:
    """A run's first random draw, `[batch, time, channels]`, from `[batch]` keys."""
    return frame_noise(fold_each(keys, START_DRAW), shape)
