"""Rectified flow (Liu et al. 2022, arXiv:2209.03003): straight lines from data to noise."""

from typing import Any, cast

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxspeech.models.denoising.objective import Objective, Run
from jaxspeech.ops.masks import masked_mean, zero_padding
from jaxspeech.sampling.driver import Denoiser, StagedDenoiser
from jaxspeech.sampling.flow import STAGES, FlowSampler, reflow

USUAL_STEPS = 32


class Flow(Objective):
    samplers = STAGES
    time_scale = 1000.0

    def times(self, quantiles: Array) -> Array:
        return quantiles

    def loss(
        self,
        network: Denoiser,
        clean: Array,
        condition: Any,
        t: Array,
        noise: Array,
        mask: Array | None = None,
    ) -> Array:
        velocity = network(_between(clean, noise, t[:, None, None]), t, condition)
        return masked_mean(jnp.square(zero_padding(velocity - (noise - clean), mask)), mask)

    def sample(
        self,
        network: StagedDenoiser,
        run: Run,
        condition: Any,
        noise: Array,
        keys: Array,
        clean: Array | None = None,
    ) -> Array:
        x = noise if clean is None else _between(clean, noise, run.depth)
        sampler, steps = cast(FlowSampler, run.sampler), run.steps or USUAL_STEPS
        return reflow(
            network,
            x,
            condition,
            steps,
            sampler=sampler,
            sigma_max=run.depth,
            trajectory=run.trajectory,
        )


def _between(clean: Array, noise: Array, t: ArrayLike) -> Array:
    return (1 - t) * clean + t * noise
