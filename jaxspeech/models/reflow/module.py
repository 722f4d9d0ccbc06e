"""The pure Linen module that joins style encoder, conditioner, network and objective."""

import functools
from typing import Any

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxspeech.layers.linear import Dense
from jaxspeech.models.denoising.objective import Run
from jaxspeech.models.reflow.config import ReflowConfig
from jaxspeech.models.reflow.style import StyleEncoder
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout
from jaxspeech.ops.masks import zero_padding
from jaxspeech.sampling.guidance import guided, paired


class RectifiedFlow(nn.Module):
    """Latents and conditions are `[batch, time, channels]`; phones and masks `[batch, time]`."""

    config: ReflowConfig

    def setup(self) -> None:
        config, width = self.config, self.config.network.condition_width
        self.network = config.build_network(config.latent_width)
        self.style_encoder = StyleEncoder(width, config.style, config.precision)
        self.phones = self.param("phones", nn.initializers.normal(1.0), (config.phones, width))
        if config.bert_width:
            self.bert = Dense(width, config.precision)
        if config.condition_dropout:
            self.unconditional = self.param("unconditional", nn.initializers.zeros, (width,))

    def __call__(
        self,
        x: Array,
        t: Array,
        condition: Array,
        mask: Array | None = None,
        dropout: Dropout = NO_DROPOUT,
    ) -> Array:
        """The network's prediction, a flow's velocity, for a noised latent at `[batch]` times."""
        chex.assert_equal_shape_prefix([x, condition], 2)
        return self.network(x, t, condition, mask, dropout)

    def style(
        self, prompt: Array, mask: Array | None = None, dropout: Dropout = NO_DROPOUT
    ) -> Array:
        """A latent of any length to `[batch, condition_width]`."""
        mask = jnp.ones(prompt.shape[:2], bool) if mask is None else mask
        return self.style_encoder(prompt, mask, dropout)

    def condition(
        self, phones: Array, bert: Array | None, style: Array, mask: Array | None = None
    ) -> Array:
        """Absent BERT features count as zeros, as upstream has for all but Chinese."""
        condition = self.phones[zero_padding(phones, mask)] + style[:, None]
        if width := self.config.bert_width:
            features = jnp.zeros((1, 1, width)) if bert is None else zero_padding(bert, mask)
            condition += self.bert(features)
        return zero_padding(condition, mask)

    def drop_condition(self, condition: Array, dropped: Array) -> Array:
        """Puts the rows that `[batch]` flags on the unconditional branch."""
        return jnp.where(dropped[:, None, None], self.unconditional, condition)

    def loss(
        self,
        latent: Array,
        condition: Array,
        t: Array,
        noise: Array,
        mask: Array | None = None,
        dropout: Dropout = NO_DROPOUT,
    ) -> Array:
        chex.assert_equal_shape([latent, noise])
        network = functools.partial(self, mask=mask, dropout=dropout)
        return self.config.build_objective().loss(network, latent, condition, t, noise, mask)

    def sample(
        self,
        condition: Array,
        noise: Array,
        keys: Array,
        run: Run,
        mask: Array | None = None,
        latent: Array | None = None,
        guidance: Array | None = None,
        staged: Any = None,
    ) -> Array:
        """A latent from `noise`, or from `latent` with that noise added.

        `keys` and `guidance` are `[batch]`. `staged` is the network's `stage()`, for a caller who
        keeps it between runs.
        """
        mask = jnp.ones(condition.shape[:2], bool) if mask is None else mask
        if guidance is None:
            denoiser, prepared = self.network.as_denoiser(condition, mask, staged)
        else:
            blank = self.drop_condition(condition, jnp.ones(len(condition), bool))
            conditions, masks = paired(condition, blank), paired(mask, mask)
            denoiser, prepared = self.network.as_denoiser(conditions, masks, staged)
            denoiser = guided(denoiser, guidance)
        objective = self.config.build_objective()
        sampled = objective.sample(denoiser, run, prepared, noise, keys, latent)
        return jnp.where(mask[..., None], sampled, 0)

    def touch_all_params(self) -> Array:
        """One position through every layer: the `method` to give to `init`."""
        x = jnp.zeros((1, 1, self.config.latent_width))
        return self(x, jnp.zeros(1), self.condition(jnp.zeros((1, 1), int), None, self.style(x)))
