"""Tokens to the Gaussian that each one's frames follow, and to how many frames that is."""

import functools
import math
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from jaxspeech.layers.convolution import Conv
from jaxspeech.layers.encoder import Encoder, layer_norm
from jaxspeech.layers.linear import Dense
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout
from jaxspeech.ops.masks import zero_padding

PRENET_LAYERS, DURATION_LAYERS = 3, 2
_EPSILON = 1e-4


class Prior(NamedTuple):
    """Float32, and zero beyond each item's tokens."""

    mean: Array  # [batch, tokens, bins]
    log_std: Array  # [batch, tokens, bins]
    log_durations: Array  # [batch, tokens]


class Prenet(nn.Module):
    config: GlowConfig

    @nn.compact
    def __call__(self, x: Array, mask: Array, dropout: Dropout) -> Array:
        channels, precision, hidden = x.shape[-1], self.config.precision, x
        for i in range(PRENET_LAYERS):
            conv = Conv(channels, 5, precision=precision, name=f"conv_{i}")
            hidden = nn.relu(layer_norm(_EPSILON, f"norm_{i}")(conv(zero_padding(hidden, mask))))
            hidden = dropout.at(i)(hidden, self.config.prior.prenet_dropout)
        return x + Dense(channels, precision, starts_at_zero=True, name="output")(hidden)


class DurationPredictor(nn.Module):
    config: GlowConfig

    @nn.compact
    def __call__(self, x: Array, mask: Array, dropout: Dropout) -> Array:
        config = self.config
        conv = functools.partial(
            Conv, config.prior.duration_channels, config.encoder.kernel_size, 1, config.precision
        )
        for i in range(DURATION_LAYERS):
            x = nn.relu(conv(name=f"conv_{i}")(zero_padding(x, mask)))
            x = dropout.at(i)(layer_norm(_EPSILON, f"norm_{i}")(x), config.encoder.dropout)
        return Dense(1, name="output")(x)[..., 0]


class TextEncoder(nn.Module):
    config: GlowConfig

    @nn.compact
    def __call__(
        self, tokens: Array, mask: Array, voice: Array | None, dropout: Dropout = NO_DROPOUT
    ) -> Prior:
        """Takes ids and a mask `[batch, tokens]`, and the speakers' vectors `[batch, width]`."""
        config, channels = self.config, self.config.encoder.channels
        table = self.param(
            "embedding",
            nn.initializers.normal(channels**-0.5),
            (max(len(config.text.labels), 1), channels),
        )
        x = table[jnp.where(mask, tokens, 0)] * math.sqrt(channels)
        if config.prior.prenet:
            x = Prenet(config, name="prenet")(x, mask, dropout.at(0))
        encoder = Encoder(config.encoder, _EPSILON, config.precision, config.remat, name="encoder")
        x = encoder(x, mask, dropout.at(1))

        mean = Dense(config.mel.bins, name="mean")(x)
        log_std = jnp.zeros_like(mean)
        if not config.prior.mean_only:
            log_std = Dense(config.mel.bins, name="log_std")(x)
        # Durations follow from the encoding, but must not shape it.
        x = lax.stop_gradient(x)
        if voice is not None:
            x = jnp.concatenate([x, jnp.repeat(voice[:, None], x.shape[1], axis=1)], axis=-1)
        log_durations = DurationPredictor(config, name="durations")(x, mask, dropout.at(2))
        return Prior(*(zero_padding(part, mask) for part in (mean, log_std, log_durations)))
