"""Gaussian diffusion (Ho et al. 2020, arXiv:2006.11239)."""

import dataclasses
import functools
from typing import Annotated, Any, Literal, cast

import jax.numpy as jnp
from jax import Array
from pydantic import Field

from jaxspeech.models.denoising.objective import STEP_DRAWS, Objective, Run
from jaxspeech.ops.masks import masked_mean, zero_padding
from jaxspeech.randomness import fold_each
from jaxspeech.sampling.driver import Denoiser, StagedDenoiser
from jaxspeech.sampling.names import SAMPLERS, SamplerName, grid_for
from jaxspeech.sampling.schedule import Schedule
from jaxspeech.settings import Settings


class Process(Settings):
    """The forward process, and what the network learns of it."""

    timesteps: Annotated[int, Field(ge=2, le=100_000)] = 1000
    schedule: Literal["linear", "cosine"] = "linear"
    max_beta: Annotated[float, Field(gt=0, lt=1)] = 0.02  # Of the linear schedule.
    # Predicting the clean data gives speech far sooner; upstream predicts the noise.
    prediction: Literal["noise", "clean"] = "noise"
    loss: Literal["l1", "l2"] = "l2"

    @property
    def trained_levels(self) -> int:
        return self.timesteps

    @property
    def noise_schedule(self) -> Schedule:
        if self.schedule == "cosine":
            return Schedule.cosine(self.timesteps)
        return Schedule.linear(self.timesteps, self.max_beta)

    def levels(self, depth: float, sampler: str) -> int:
        """How many levels a run passes. Only DDPM can do with one, as it ends at clean data."""
        return max(round(depth * self.timesteps), 1 if sampler == "ddpm" else 2)


@dataclasses.dataclass(frozen=True)
class Diffusion(Objective):
    process: Process

    samplers = SAMPLERS
    time_scale = 1.0

    def times(self, quantiles: Array) -> Array:
        return jnp.floor(quantiles * self.process.trained_levels)

    def loss(
        self,
        network: Denoiser,
        clean: Array,
        condition: Any,
        t: Array,
        noise: Array,
        mask: Array | None = None,
    ) -> Array:
        process = self.process
        target = noise if process.prediction == "noise" else clean
        prediction = network(process.noise_schedule.add_noise(clean, t, noise), t, condition)
        error = zero_padding(prediction - target, mask)
        return masked_mean(jnp.abs(error) if process.loss == "l1" else jnp.square(error), mask)

    def sample(
        self,
        network: StagedDenoiser,
        run: Run,
        condition: Any,
        noise: Array,
        keys: Array,
        clean: Array | None = None,
    ) -> Array:
        sampler = cast(SamplerName, run.sampler)
        schedule = self.process.noise_schedule.first(self.process.levels(run.depth, sampler))
        last = jnp.array([len(schedule) - 1])
        x = noise if clean is None else schedule.add_noise(clean, last, noise)
        solver = SAMPLERS[sampler]
        if sampler == "ddpm":
            solver = functools.partial(solver, key=fold_each(keys, STEP_DRAWS), clip=run.clip)
        grid = grid_for(sampler, schedule, run.steps, run.speedup)
        return solver(
            self.as_noise_predictor(network), x, condition, grid, trajectory=run.trajectory
        )

    def as_noise_predictor(self, network: StagedDenoiser) -> StagedDenoiser:
        """Adapts a network to the solvers, which all take predicted noise."""
        if self.process.prediction == "noise":
            return network

        def embed_time(t: Array) -> Any:
            return network.embed_time(t), self.process.noise_schedule.scales(t)

        def predict(x: Array, time: Any, condition: Any) -> Array:
            embedding, (alpha, sigma) = time
            return (x - alpha * network.predict(x, embedding, condition)) / sigma

        return StagedDenoiser(embed_time, predict)
