"""The causal network, as functions of explicit weights."""

import functools
import math
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from jaxspeech.layers.linear import Affine
from jaxspeech.models.wavenet.coding import quantise
from jaxspeech.models.wavenet.config import WaveNetConfig
from jaxspeech.ops.activations import gated_tanh
from jaxspeech.ops.precision import Precision, matmul


class Layer(NamedTuple):
    """One layer's weights or, with a leading axis, every layer's. Units are a gate's inputs."""

    present: Array  # [channels, units]
    known: Array  # [(filter_size - 1) * channels + bins, units]: earlier taps, then the condition
    bias: Array  # [units]
    residual: Affine | None
    skip: Affine | None
    skip_weight: Array  # []

    def ahead(self, taps: list[Array], voice: Array | None, precision: Precision) -> Array:
        """The part of `[batch, time, units]` that is known before the present input is.

        `taps` are the earlier inputs, oldest first, and the condition. `voice` is `[batch, units]`.
        """
        bias = self.bias if voice is None else self.bias + voice[:, None]
        return matmul(jnp.concatenate(taps, -1), self.known, precision, bias)

    def __call__(self, x: Array, ahead: Array, precision: Precision) -> tuple[Array, Array]:
        """The next layer's input, and this layer's share of the skip sum."""
        mixed = checkpoint_name(matmul(x, self.present, precision) + ahead, "mixed")
        gated = gated_tanh(*jnp.split(mixed, 2, axis=-1))
        residual, skip = (p(gated, precision) if p else gated for p in (self.residual, self.skip))
        return (x + residual) * math.sqrt(0.5), self.skip_weight * skip


@flax.struct.dataclass
class Network:
    config: WaveNetConfig = flax.struct.field(pytree_node=False)
    embedding: Affine  # Of the signal's value, or a table of its classes.
    layers: Layer
    head: list[Affine]

    def embed(self, signal: Array) -> Array:
        """`[...]` to `[..., channels]`."""
        output, (kernel, bias) = self.config.output, self.embedding
        if output.kind == "softmax":
            return kernel[quantise(output, signal)]
        return signal[..., None] * kernel[0] + bias

    def read_out(self, x: Array) -> Array:
        """The skip sum to float32 `[..., size]`."""
        *first, hidden, last = self.head
        for dense in first:
            x = dense(x, self.config.precision)
        x = jax.nn.relu(hidden(jax.nn.relu(x), self.config.precision))
        # A mean needs the 16 bits of a sample.
        return last(x, "float32")

    def __call__(self, signal: Array, condition: Array, voices: Array | None) -> Array:
        """Teacher forcing: `[batch, time]` to `[batch, time, size]`, each output for the next value.

        `condition` is `[batch, time, bins]`, and `voices` `[layers, batch, units]`.
        """
        sizes, precision, time = self.config.network, self.config.precision, signal.shape[1]
        longest = (sizes.filter_size - 1) * max(sizes.dilations)

        # Keeping only `mixed` lets the gradient redo the cheap steps but not the wide products.
        @functools.partial(
            jax.checkpoint,
            prevent_cse=False,
            policy=jax.checkpoint_policies.save_only_these_names("mixed"),
        )
        def run(carry: tuple[Array, Array], own: Any) -> tuple[tuple[Array, Array], None]:
            (x, skips), (layer, dilation, voice) = carry, own
            padded = jnp.pad(x, ((0, 0), (longest, 0), (0, 0)))
            taps = [
                lax.dynamic_slice_in_dim(padded, longest - lag * dilation, time, axis=1)
                for lag in range(sizes.filter_size - 1, 0, -1)
            ]
            x, skip = layer(x, layer.ahead([*taps, condition], voice, precision), precision)
            return (x, skips + skip), None

        start = self.embed(signal), jnp.zeros((*signal.shape, len(self.head[0].kernel)))
        (_, skips), _ = lax.scan(run, start, (self.layers, np.array(sizes.dilations), voices))
        return self.read_out(skips)
