"""The pure Linen module that joins the text encoder, the flow and the search between them."""

from collections.abc import Mapping
from typing import NamedTuple

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxspeech.models.glow_tts import decoder, objective
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.prior import Prior, TextEncoder
from jaxspeech.ops.alignment import search_alignment, spread, to_durations
from jaxspeech.ops.dropout import Dropout
from jaxspeech.ops.masks import sequence_mask, zero_padding
from jaxspeech.ops.precision import matmul


class Pass(NamedTuple):
    """What the model makes of mels and their transcripts."""

    prior: Prior
    z: Array  # [batch, frames, bins]
    z_lengths: Array  # [batch]: the mels', rounded down to a multiple of the squeeze
    logdet: Array  # [batch]
    alignment: Array  # [batch, frames]: each frame's token, -1 in the padding
    durations: Array  # [batch, tokens]
    mle_loss: Array
    duration_loss: Array

    @property
    def loss(self) -> Array:
        return self.mle_loss + self.duration_loss


class GlowTTS(nn.Module):
    """Tokens are `[batch, tokens]`, mels `[batch, frames, bins]` and lengths `[batch]`.

    A `speaker` is `[batch]` rows or `[batch, speakers]` weights. `[batch]` keys turn dropout on.
    """

    config: GlowConfig

    def setup(self) -> None:
        config = self.config
        self.text = TextEncoder(config)
        self.decoder = decoder.Decoder(config)
        if len(config.speakers) > 1:
            shape = len(config.speakers), config.speaker_width
            self.speakers = self.param(
                "speakers", lambda key: nn.initializers.uniform(0.2)(key, shape) - 0.1
            )

    def __call__(
        self,
        tokens: Array,
        token_lengths: Array,
        mel: Array,
        mel_lengths: Array,
        speaker: Array | None = None,
        keys: Array | None = None,
    ) -> Pass:
        """The training pass. Every item needs at least as many frames as tokens."""
        chex.assert_shape(mel, (len(tokens), None, self.config.mel.bins))
        voice, dropout = self.voice(speaker), Dropout.from_keys(keys)
        prior = self.text(
            tokens, sequence_mask(token_lengths, tokens.shape[1]), voice, dropout.at(0)
        )
        z, z_lengths, logdet = self.decoder(mel, mel_lengths, voice, dropout.at(1))

        log_std = None if self.config.prior.mean_only else prior.log_std
        scores = objective.alignment_scores(*lax.stop_gradient((z, prior.mean, log_std)))
        alignment = search_alignment(scores, token_lengths, z_lengths)
        durations = to_durations(alignment, tokens.shape[1])
        mle_loss = objective.mle_loss(
            z, spread(prior.mean, alignment), spread(prior.log_std, alignment), logdet, z_lengths
        )
        duration_loss = objective.duration_loss(
            prior.log_durations, jnp.log(1e-8 + durations), token_lengths
        )
        return Pass(prior, z, z_lengths, logdet, alignment, durations, mle_loss, duration_loss)

    def on_batch(self, batch: Mapping[str, Array], keys: Array | None = None) -> Pass:
        """The training pass on one of the trainer's batches."""
        tokens, mel = (batch["tokens"], batch["token_lengths"]), (batch["mel"], batch["lengths"])
        return self(*tokens, *mel, batch["speaker"], keys)

    def voice(self, speaker: Array | None) -> Array | None:
        """Unit vectors `[batch, speaker_width]`, or None for a model with one speaker."""
        if len(self.config.speakers) == 1:
            return None
        if speaker is None:
            raise ValueError("This model has several speakers. Pass `speaker`.")
        table = _unit(self.speakers)
        return table[speaker] if speaker.ndim == 1 else _unit(matmul(speaker, table))

    def encode(self, tokens: Array, lengths: Array, speaker: Array | None = None) -> Prior:
        return self.text(tokens, sequence_mask(lengths, tokens.shape[1]), self.voice(speaker))

    def plan(
        self,
        tokens: Array,
        lengths: Array,
        speaker: Array | None = None,
        length_scale: ArrayLike = 1.0,
        round_up: bool = True,
    ) -> tuple[Prior, Array]:
        """The prior, and each token's number of frames as float32 `[batch, tokens]`.

        Rounding up, as upstream does, gives slower speech than the training alignments have.
        """
        prior = self.encode(tokens, lengths, speaker)
        durations = jnp.exp(prior.log_durations) * jnp.reshape(length_scale, (-1, 1))
        durations = jnp.ceil(durations) if round_up else jnp.round(durations)
        mask = sequence_mask(lengths, tokens.shape[1])
        durations = zero_padding(jnp.maximum(durations, 1), mask)
        # Less than one squeezed frame would be an empty mel.
        missing = jnp.maximum(self.config.decoder.squeeze - durations.sum(1), 0)
        return prior, zero_padding(durations.at[:, 0].add(missing), mask)

    def to_latent(
        self, mel: Array, lengths: Array, speaker: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """The latent, its lengths and its log-determinant."""
        return self.decoder(mel, lengths, self.voice(speaker))

    def to_mel(self, z: Array, lengths: Array, speaker: Array | None = None) -> Array:
        blocks = decoder.stage_blocks(self.config, self.variables["params"]["decoder"])
        return decoder.invert(self.config, blocks, z, lengths, self.voice(speaker))

    def synthesise(
        self,
        tokens: Array,
        lengths: Array,
        noise: Array,
        speaker: Array | None = None,
        noise_scale: ArrayLike = 0.667,
        length_scale: ArrayLike = 1.0,
    ) -> tuple[Array, Array, Array]:
        """Mels, their lengths and the durations. `[batch, frames, bins]` noise caps the lengths."""
        prior, durations = self.plan(tokens, lengths, speaker, length_scale)
        squeeze = self.config.decoder.squeeze
        frames = jnp.minimum(durations.sum(1), noise.shape[1]).astype(int) // squeeze * squeeze
        z = objective.sample_prior(prior.mean, prior.log_std, durations, noise, noise_scale)
        return self.to_mel(z, frames, speaker), frames, durations.astype(int)

    def calibrate(self, mel: Array, lengths: Array, speaker: Array | None = None) -> None:
        """Sets every ActNorm to whiten its input on this batch. Apply with `mutable="params"`."""
        self.decoder(mel, lengths, self.voice(speaker), calibrate=True)


def _unit(vectors: Array) -> Array:
    return vectors * lax.rsqrt(jnp.maximum(jnp.square(vectors).sum(-1, keepdims=True), 1e-24))
