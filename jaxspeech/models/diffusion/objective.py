"""Gaussian diffusion for any network: the training loss, and a full or shallow sampling run."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxspeech.models.diffusion.config import ProcessConfig
from jaxspeech.ops.masks import masked_mean, zero_padding
from jaxspeech.randomness import fold_each, frame_noise
from jaxspeech.sampling.driver import Denoiser, StagedDenoiser
from jaxspeech.sampling.names import SAMPLERS, SamplerName, grid_for
from jaxspeech.settings import Settings

_START_DRAW, _STEP_DRAWS = 0, 1


class Run(Settings):
    """Everything about a sampling run that shapes the compiled program."""

    sampler: SamplerName = "dpm-solver++"
    steps: int | None = None  # Takes the place of `speedup`.
    speedup: int = 1
    k_step: int | None = None  # The depth of a shallow run.
    clip: bool = True


def normalise(process: ProcessConfig, mel: Array) -> Array:
    """Maps `spec_min` to -1 and `spec_max` to 1."""
    low, high = jnp.asarray(process.spec_min), jnp.asarray(process.spec_max)
    return (mel - low) / (high - low) * 2 - 1


def denormalise(process: ProcessConfig, x: Array) -> Array:
    low, high = jnp.asarray(process.spec_min), jnp.asarray(process.spec_max)
    return (x + 1) / 2 * (high - low) + low


def loss(
    process: ProcessConfig,
    network: Denoiser,
    mel: Array,
    condition: Any,
    t: Array,
    noise: Array,
    mask: Array | None = None,
) -> Array:
    """The mean error on `mel` `[batch, time, bins]`, noised to `[batch]` times, within the mask."""
    schedule, clean = process.noise_schedule, normalise(process, mel)
    target = noise if process.prediction == "noise" else clean
    prediction = network(schedule.add_noise(clean, t, noise), t, condition)
    error = zero_padding(prediction - target, mask)
    return masked_mean(jnp.abs(error) if process.loss == "l1" else jnp.square(error), mask)


def as_noise_predictor(process: ProcessConfig, network: StagedDenoiser) -> StagedDenoiser:
    """Adapts a network to the solvers, which all take predicted noise."""
    if process.prediction == "noise":
        return network

    def embed_time(t: Array) -> Any:
        return network.embed_time(t), process.noise_schedule.scales(t)

    def predict(x: Array, time: Any, condition: Any) -> Array:
        embedding, (alpha, sigma) = time
        return (x - alpha * network.predict(x, embedding, condition)) / sigma

    return StagedDenoiser(embed_time, predict)


def start_noise(keys: Array, shape: tuple[int, ...]) -> Array:
    """A run's first random draw, `[batch, time, bins]`, from `[batch]` keys."""
    return frame_noise(fold_each(keys, _START_DRAW), shape)


def sample(
    process: ProcessConfig,
    network: StagedDenoiser,
    run: Run,
    condition: Any,
    noise: Array,
    keys: Array,
    mel: Array | None = None,
) -> Array:
    """Denoises `noise` `[batch, time, bins]`, or `mel` with that noise added, into a mel."""
    schedule = process.noise_schedule.first(run.k_step or process.timesteps)
    x = noise
    if mel is not None:
        x = schedule.add_noise(normalise(process, mel), jnp.array([len(schedule) - 1]), noise)
    solver = SAMPLERS[run.sampler]
    if run.sampler == "ddpm":
        solver = functools.partial(solver, key=fold_each(keys, _STEP_DRAWS), clip=run.clip)
    grid = grid_for(run.sampler, schedule, run.steps, run.speedup)
    return denormalise(process, solver(as_noise_predictor(process, network), x, condition, grid))
