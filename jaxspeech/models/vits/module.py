"""The pure Linen module: the text encoder, the durations, the flow and the generator."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxspeech.layers.encoder import Encoder
from jaxspeech.layers.gated import GatedStack
from jaxspeech.layers.linear import Dense
from jaxspeech.models.glow_tts.objective import sample_prior
from jaxspeech.models.hifigan.network import HifiGan
from jaxspeech.models.vits.config import VitsConfig
from jaxspeech.models.vits.durations import DurationPredictor
from jaxspeech.ops.masks import sequence_mask, zero_padding
from jaxspeech.ops.precision import matmul


class Flow(nn.Module):
    """The prior's draw to the generator's latent, both `[batch, frames, channels]`."""

    config: VitsConfig

    @nn.compact
    def __call__(self, z: Array, mask: Array, voice: Array | None) -> Array:
        sizes, precision = self.config.flow, self.config.precision
        channels, half = self.config.encoder.channels, z.shape[-1] // 2
        for i in reversed(range(sizes.blocks)):
            kept, changed = jnp.split(z[..., ::-1], 2, axis=-1)
            start = Dense(channels, name=f"input_{i}").weights(half)
            end = Dense(half, name=f"output_{i}").weights(channels)
            stack = GatedStack(
                sizes.layers, sizes.kernel_size, precision=precision, name=f"stack_{i}"
            )
            z = jnp.concatenate([kept, changed - stack(kept, mask, start, end, voice)], axis=-1)
        return zero_padding(z, mask)


class Vits(nn.Module):
    """Tokens are `[batch, tokens]`. A speaker is `[batch]` rows or `[batch, speakers]` weights."""

    config: VitsConfig

    def setup(self) -> None:
        config, normal = self.config, nn.initializers.normal(1.0)
        self.embedding = self.param("embedding", normal, (config.tokens, config.encoder.channels))
        if config.speaker_width:
            shape = len(config.speakers), config.speaker_width
            self.speakers = self.param("speakers", normal, shape)
        self.encoder = Encoder(config.encoder, precision=config.precision)
        self.prior = Dense(2 * config.generator.mel.bins)
        self.durations, self.flow = DurationPredictor(config.durations), Flow(config)
        self.generator = HifiGan(config.generator)

    def __call__(
        self,
        tokens: Array,
        lengths: Array,
        duration_noise: Array,
        noise: Array,
        speaker: Array | None = None,
        length_scale: ArrayLike = 1.0,
    ) -> tuple[Array, Array]:
        """Sound `[batch, frames * hop]` and its lengths.

        The noises are already scaled: `[batch, tokens, 2]`, and `[batch, frames, channels]`, which
        caps the lengths.
        """
        mean, log_std, durations = self.plan(tokens, lengths, duration_noise, speaker, length_scale)
        frames = jnp.minimum(durations.sum(1), noise.shape[1]).astype(int)
        latent = self.to_latent(sample_prior(mean, log_std, durations, noise, 1.0), frames, speaker)
        voice, mask = self.voice(speaker), sequence_mask(frames, noise.shape[1])
        audio = self.generator(latent, mask, voice=None if voice is None else voice[:, None])
        return audio, frames * self.config.generator.mel.hop

    def voice(self, speaker: Array | None) -> Array | None:
        """`[batch, speaker_width]`, or None for a model with one speaker."""
        if not self.config.speaker_width:
            return None
        if speaker is None:
            raise ValueError("This model has several speakers. Pass `speaker`.")
        return self.speakers[speaker] if speaker.ndim == 1 else matmul(speaker, self.speakers)

    def plan(
        self,
        tokens: Array,
        lengths: Array,
        noise: Array,
        speaker: Array | None = None,
        length_scale: ArrayLike = 1.0,
    ) -> tuple[Array, Array, Array]:
        """Each token's mean and log spread, `[batch, tokens, channels]`, and its frames."""
        mask = sequence_mask(lengths, tokens.shape[1])
        x = self.embedding[zero_padding(tokens, mask)] * math.sqrt(self.config.encoder.channels)
        x = self.encoder(x, mask)
        mean, log_std = jnp.split(self.prior(x), 2, axis=-1)
        durations = jnp.exp(self.durations(x, mask, self.voice(speaker), noise))
        durations = jnp.ceil(durations * jnp.reshape(length_scale, (-1, 1))).clip(1)
        return mean, log_std, zero_padding(durations, mask)

    def to_latent(self, z: Array, lengths: Array, speaker: Array | None = None) -> Array:
        return self.flow(z, sequence_mask(lengths, z.shape[1]), self.voice(speaker))

    def touch_all_params(self) -> tuple[Array, Array]:
        """One token through every layer: the `method` to give to `init`."""
        one, noise = jnp.ones(1, int), jnp.zeros((1, 1, self.config.generator.mel.bins))
        return self(one[None], one, jnp.zeros((1, 1, 2)), noise, 0 * one)
