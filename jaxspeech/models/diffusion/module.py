"""The pure Linen module that joins conditioner, network and objective."""

import dataclasses
import functools

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxspeech.models.diffusion import objective
from jaxspeech.models.diffusion.conditioner import Conditioner
from jaxspeech.models.diffusion.config import DiffusionConfig
from jaxspeech.models.diffusion.network import DiffNet
from jaxspeech.models.diffusion.residual import Layer
from jaxspeech.ops.masks import zero_padding


class GaussianDiffusion(nn.Module):
    """Mels are `[batch, time, bins]`, conditions `[batch, time, width]`, masks `[batch, time]`."""

    config: DiffusionConfig

    def setup(self) -> None:
        config, sizes = self.config, self.config.network
        self.network = DiffNet(config.bins, **dataclasses.asdict(sizes), precision=config.precision)
        if config.conditioner and config.mel:
            self.conditioner = Conditioner(
                config.conditioner, sizes.condition_width, config.mel, config.precision
            )

    def __call__(self, x: Array, t: Array, condition: Array, mask: Array | None = None) -> Array:
        """The network's prediction for a normalised, noised mel at `[batch]` times."""
        chex.assert_equal_shape_prefix([x, condition], 2)
        return self.network(x, t, condition, mask)

    def condition(
        self,
        units: Array,
        f0: Array,
        volume: Array,
        speaker: Array | None = None,
        key_shift: Array | None = None,
    ) -> Array:
        """See `Conditioner`."""
        chex.assert_shape([f0, volume], units.shape[:2])
        return self.conditioner(units, f0, volume, speaker, key_shift)

    def loss(
        self, mel: Array, condition: Array, t: Array, noise: Array, mask: Array | None = None
    ) -> Array:
        chex.assert_equal_shape([mel, noise])
        network = functools.partial(self, mask=mask)
        return objective.loss(self.config.diffusion, network, mel, condition, t, noise, mask)

    def sample(
        self,
        condition: Array,
        keys: Array,
        run: objective.Run,
        mask: Array | None = None,
        mel: Array | None = None,
        noise: Array | None = None,
        staged: list[Layer] | None = None,
    ) -> Array:
        """A mel, from `[batch]` keys. With `mel`, the run is shallow and starts from it.

        `staged` is the network's `stage()`, for a caller who keeps it between runs.
        """
        if noise is None:
            noise = objective.start_noise(keys, (*condition.shape[:2], self.config.bins))
        mask = jnp.ones(condition.shape[:2], bool) if mask is None else mask
        denoiser, prepared = self.network.as_denoiser(condition, mask, staged)
        mel = objective.sample(self.config.diffusion, denoiser, run, prepared, noise, keys, mel)
        return zero_padding(mel, mask)

    def touch_all_params(self) -> Array:
        """One frame through every layer: the `method` to give to `init`."""
        frame, conditioner = jnp.zeros((1, 1)), self.config.conditioner
        condition = jnp.zeros((1, 1, self.config.network.condition_width))
        if conditioner:
            units = jnp.zeros((1, 1, conditioner.unit_width))
            condition = self.condition(units, frame, frame, jnp.zeros(1, jnp.int32))
        return self(jnp.zeros((1, 1, self.config.bins)), jnp.zeros(1), condition)
