"""The pure Linen module: the parameters, the teacher-forced pass and its loss."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxspeech.layers.linear import Affine
from jaxspeech.models.wavenet.coding import encode
from jaxspeech.models.wavenet.config import NetworkConfig, WaveNetConfig
from jaxspeech.models.wavenet.distributions import log_likelihood
from jaxspeech.models.wavenet.network import Layer, Network
from jaxspeech.models.wavenet.stepper import Stepper
from jaxspeech.models.wavenet.upsampler import Upsampler
from jaxspeech.models.wavenet.weights import Weights
from jaxspeech.ops.masks import masked_mean, sequence_mask, zero_padding
from jaxspeech.ops.precision import matmul


class WaveNet(nn.Module):
    """Audio is `[batch, samples]` and mels `[batch, frames, bins]`.

    A speaker is `[batch]` rows of the speaker table, or `[batch, speakers]` weights on them.
    """

    config: WaveNetConfig = WaveNetConfig()

    def setup(self) -> None:
        config, sizes, output = self.config, self.config.network, self.config.output
        channels, projections = sizes.channels, sizes.projections
        gated = projections.gated_channels if projections else channels
        skip = projections.skip_channels if projections else channels
        single = functools.partial(Weights, weight_norm=sizes.weight_norm)
        stacked = functools.partial(single, layers=(len(sizes.dilations),))

        if output.kind == "softmax":
            table = nn.initializers.normal(1.0)
            self.embedding = Weights((output.size, channels), False, False, (), table)
        else:
            self.embedding = single((1, channels))
        self.conv = stacked((sizes.filter_size, channels, 2 * gated))
        if config.upsampler:
            self.upsampler = Upsampler(config.upsampler, sizes.weight_norm)
            self.condition = stacked((config.mel.bins, 2 * gated), use_bias=sizes.condition_bias)
        if width := config.speaker_width:
            shape = len(config.speakers), width
            self.speakers = self.param("speakers", nn.initializers.normal(0.1), shape)
            self.speaker = stacked((width, 2 * gated), use_bias=sizes.condition_bias)
        if projections:
            self.residual, self.skip = stacked((gated, channels)), stacked((gated, skip))
        widths = [skip] * (sizes.head_layers - 1) + [output.size]
        self.head = [single((skip, width)) for width in widths]

    def __call__(
        self,
        audio: Array,
        mel: Array | None = None,
        audio_start: Array | None = None,
        speaker: Array | None = None,
        mel_lengths: Array | None = None,
    ) -> Array:
        """Teacher forcing: `[batch, samples - 1, size]`, where output t predicts sample t + 1.

        `audio_start` is `[batch]`: the sample of the mel's sound at which `audio` begins.
        """
        batch, samples = audio.shape
        condition = jnp.zeros((batch, samples - 1, 0))
        if self.config.upsampler:
            if mel is None or mel.shape[1] * self.config.mel.hop < samples:
                raise ValueError(f"This model needs a mel that covers all {samples} samples.")
            mask = None if mel_lengths is None else sequence_mask(mel_lengths, mel.shape[1])
            starts = jnp.zeros(batch, int) if audio_start is None else audio_start
            condition = _cut(
                self.upsample(mel, mask), jnp.broadcast_to(starts, batch) + 1, samples - 1
            )
        signal = encode(self.config.output, audio)
        return self.network()(signal[:, :-1], condition, self.voices(speaker))

    def loss(
        self,
        audio: Array,
        mel: Array | None = None,
        audio_start: Array | None = None,
        speaker: Array | None = None,
        mel_lengths: Array | None = None,
        lengths: Array | None = None,
    ) -> Array:
        """The mean negative log-likelihood, in nats, of the samples whose whole past is given."""
        config, (batch, samples) = self.config, audio.shape
        skipped = config.network.receptive_field
        if samples <= skipped + 1:
            raise ValueError(
                f"A crop of {samples} samples is no longer than the receptive field of {skipped}, "
                "so none of it can be scored. Give a longer one."
            )
        mask = sequence_mask(jnp.full(batch, samples) if lengths is None else lengths, samples)
        audio = zero_padding(audio, mask)
        outputs = self(audio, mel, audio_start, speaker, mel_lengths)[:, skipped:]
        signal, mask = encode(config.output, audio)[:, skipped + 1 :], mask[:, skipped + 1 :]
        scores = log_likelihood(config.output, zero_padding(outputs, mask), signal)
        return -masked_mean(scores[..., None], mask)

    def upsample(self, mel: Array, mask: Array | None = None) -> Array:
        """The condition, `[batch, frames * hop, bins]`."""
        return self.upsampler(mel, jnp.ones(mel.shape[:2], bool) if mask is None else mask)

    def voices(self, speaker: Array | None) -> Array | None:
        """What the speakers add in each layer, `[layers, batch, units]`."""
        if not self.config.speaker_width:
            return None
        if speaker is None:
            raise ValueError("This model has a speaker table, so it needs a speaker.")
        vectors = self.speakers[speaker] if speaker.ndim == 1 else matmul(speaker, self.speakers)
        return jax.vmap(lambda project: project(vectors, "float32"))(self.speaker())

    def network(self) -> Network:
        """The weights, with weight norm folded."""
        sizes, (conv, bias) = self.config.network, self.conv()
        past = conv[:, :-1].reshape(len(conv), -1, conv.shape[-1])
        kernel, more = self.condition() if self.config.upsampler else (past[:, :0], 0)
        projections: tuple[Affine | None, Affine | None] = None, None
        if sizes.projections:
            projections = self.residual(), self.skip()
        shares = jnp.asarray(_skip_weights(sizes))
        layers = Layer(conv[:, -1], past, Affine(kernel, bias + more), *projections, shares)
        return Network(self.config, self.embedding(), layers, [dense() for dense in self.head])

    def stepper(self) -> Stepper:
        """The same network, for one sample after another."""
        return Stepper.of(self.network())

    def touch_all_params(self) -> Array:
        """Two samples through every layer: the `method` to give to `init`."""
        mel = jnp.zeros((1, 2, self.config.mel.bins))
        return self(jnp.zeros((1, 2)), mel, None, jnp.zeros(1, int))


def _cut(x: Array, starts: Array, size: int) -> Array:
    """`size` rows of each `[time, ...]` item from its own start, with zeros beyond its end."""
    padded = jnp.pad(x, ((0, 0), (0, size), (0, 0)))
    return jax.vmap(functools.partial(lax.dynamic_slice_in_dim, slice_size=size))(padded, starts)


def _skip_weights(sizes: NetworkConfig) -> np.ndarray:
    count = len(sizes.dilations)
    if sizes.skip_sum == "running":
        return np.sqrt(0.5 ** np.arange(count, 0, -1).clip(max=count - 1), dtype=np.float32)
    return np.full(count, count**-0.5 if sizes.skip_sum == "scaled" else 1, np.float32)
