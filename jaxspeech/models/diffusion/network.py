"""DiffNet (Liu et al. 2022, arXiv:2105.02446): a non-causal WaveNet that denoises a mel."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxspeech.layers.embeddings import sinusoidal
from jaxspeech.layers.linear import Conv, Dense
from jaxspeech.ops.activations import gated_tanh
from jaxspeech.ops.convolution import Kernel
from jaxspeech.ops.masks import zero_padding
from jaxspeech.ops.precision import Precision

Prepared = tuple[Array, Kernel]
"""A layer's projected condition `[batch, time, 2 * channels]` and its convolution's kernel."""


class ResidualLayer(nn.Module):
    channels: int
    dilation: int
    precision: Precision

    def setup(self) -> None:
        channels = self.channels
        self.time = Dense(channels, self.precision)
        self.condition = Dense(2 * channels, self.precision)
        self.conv = Conv(channels, 2 * channels, 3, self.dilation, self.precision)
        self.output = Dense(2 * channels, self.precision)

    def prepare(self, condition: Array, reused: bool) -> Prepared:
        batch, time, _ = condition.shape
        return self.condition(condition), self.conv.prepare(batch * time, reused=reused)

    def __call__(
        self, hidden: Array, time: Array, prepared: Prepared, mask: Array | None
    ) -> tuple[Array, Array]:
        """The next hidden state and the skip output, each `[batch, time, channels]`."""
        condition, kernel = prepared
        # Masking here makes an item's end look to the convolution as it would without padding.
        mixed = self.conv(zero_padding(hidden + time[:, None], mask), kernel) + condition
        gate, signal = jnp.split(mixed, 2, axis=-1)
        residual, skip = jnp.split(self.output(gated_tanh(signal, gate)), 2, axis=-1)
        return (hidden + residual) * math.sqrt(0.5), skip


class DiffNet(nn.Module):
    """The denoising network.

    Calling it does everything. A sampler instead runs `embed_time` and `prepare` once, because
    neither depends on the solver's state, and only `predict` in its loop.
    """

    bins: int = 128
    channels: int = 512
    layers: int = 20
    dilation_cycle: int = 1  # Layer i has dilation 2 ** (i % dilation_cycle).
    precision: Precision = "float32"

    def setup(self) -> None:
        he_normal = nn.initializers.variance_scaling(2.0, "fan_in", "normal")
        self.input = Dense(self.channels, self.precision, kernel_init=he_normal)
        self.time_in = Dense(4 * self.channels, self.precision)
        self.time_out = Dense(self.channels, self.precision)
        self.layer = [
            ResidualLayer(self.channels, 2 ** (i % self.dilation_cycle), self.precision)
            for i in range(self.layers)
        ]
        self.skip = Dense(self.channels, self.precision, kernel_init=he_normal)
        self.output = Dense(self.bins, self.precision, kernel_init=nn.initializers.zeros)

    def __call__(self, x: Array, t: Array, condition: Array, mask: Array | None = None) -> Array:
        """Predicts float32 `[batch, time, bins]`, zero where the mask is false.

        Args:
            x: `[batch, time, bins]`.
            t: `[batch]` diffusion times, whole or fractional.
            condition: `[batch, time, any width]`.
            mask: Boolean `[batch, time]`.
        """
        return self.predict(x, self.embed_time(t), self.prepare(condition, mask, False), mask)

    def embed_time(self, t: Array) -> Array:
        """`[n]` times to what each layer adds to its input, `[n, layers, channels]`."""
        embedding = self.time_out(jax.nn.mish(self.time_in(sinusoidal(t, self.channels))))
        return jnp.stack([layer.time(embedding) for layer in self.layer], axis=1)

    def prepare(
        self, condition: Array, mask: Array | None = None, reused: bool = True
    ) -> list[Prepared]:
        condition = zero_padding(condition, mask)
        return [layer.prepare(condition, reused) for layer in self.layer]

    def predict(
        self, x: Array, time: Array, prepared: list[Prepared], mask: Array | None = None
    ) -> Array:
        hidden = nn.relu(self.input(zero_padding(x, mask)))
        skips = jnp.zeros(hidden.shape, jnp.float32)
        for i, layer in enumerate(self.layer):
            hidden, skip = layer(hidden, time[:, i], prepared[i], mask)
            skips += skip
        output = self.output(nn.relu(self.skip(skips / math.sqrt(self.layers))))
        return zero_padding(output.astype(jnp.float32), mask)
