"""The pure Linen module that joins conditioner, network and objective."""

import functools
from typing import Any

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxspeech.models.denoising.objective import Run, start_noise
from jaxspeech.models.diffusion.conditioner import Conditioner
from jaxspeech.models.diffusion.config import DiffusionConfig
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout


class GaussianDiffusion(nn.Module):
    """Mels are `[batch, time, bins]`, conditions `[batch, time, width]`, masks `[batch, time]`."""

    config: DiffusionConfig

    def setup(self) -> None:
        config, sizes = self.config, self.config.network
        self.network = config.build_network(config.bins)
        if config.conditioner and config.mel:
            self.conditioner = Conditioner(
                config.conditioner, sizes.condition_width, config.mel, config.precision
            )

    def __call__(
        self,
        x: Array,
        t: Array,
        condition: Array,
        mask: Array | None = None,
        dropout: Dropout = NO_DROPOUT,
    ) -> Array:
        """The network's prediction for a normalised, noised mel at `[batch]` times."""
        chex.assert_equal_shape_prefix([x, condition], 2)
        return self.network(x, t, condition, mask, dropout)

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
        self,
        mel: Array,
        condition: Array,
        t: Array,
        noise: Array,
        mask: Array | None = None,
        dropout: Dropout = NO_DROPOUT,
    ) -> Array:
        chex.assert_equal_shape([mel, noise])
        network = functools.partial(self, mask=mask, dropout=dropout)
        clean = self.config.diffusion.normalise(mel)
        return self.config.build_objective().loss(network, clean, condition, t, noise, mask)

    def sample(
        self,
        condition: Array,
        keys: Array,
        run: Run,
        mask: Array | None = None,
        mel: Array | None = None,
        noise: Array | None = None,
        staged: Any = None,
    ) -> Array:
        """A mel, from `[batch]` keys. With `mel`, the run is shallow and starts from it.

        `staged` is the network's `stage()`, for a caller who keeps it between runs.
        """
        if noise is None:
            noise = start_noise(keys, (*condition.shape[:2], self.config.bins))
        mask = jnp.ones(condition.shape[:2], bool) if mask is None else mask
        denoiser, prepared = self.network.as_denoiser(condition, mask, staged)
        process, objective = self.config.diffusion, self.config.build_objective()
        start = None if mel is None else process.normalise(mel)
        x = objective.sample(denoiser, run, prepared, noise, keys, start)
        return jnp.where(mask[..., None], process.denormalise(x), 0)

    def touch_all_params(self) -> Array:
        """One frame through every layer: the `method` to give to `init`."""
        frame, conditioner = jnp.zeros((1, 1)), self.config.conditioner
        condition = jnp.zeros((1, 1, self.config.network.condition_width))
        if conditioner:
            units = jnp.zeros((1, 1, conditioner.unit_width))
            condition = self.condition(units, frame, frame, jnp.zeros(1, jnp.int32))
        return self(jnp.zeros((1, 1, self.config.bins)), jnp.zeros(1), condition)
