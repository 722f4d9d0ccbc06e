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
from jaxspeech.layers.remat import keeping
from jaxspeech.models.wavenet.coding import quantise
from jaxspeech.models.wavenet.config import WaveNetConfig
from jaxspeech.ops.activations import gated_halves
from jaxspeech.ops.fusion import read_once
from jaxspeech.ops.precision import Precision, matmul


class Layer(NamedTuple):
    """One layer's weights or, with a leading axis, every layer's. Units are a gate's inputs."""

    present: Array  # [channels, units]
    past: Array  # [(filter_size - 1) * channels, units]
    condition: Affine  # Its bias includes the convolution's.
    residual: Affine | None
    skip: Affine | None
    skip_weight: Array  # []

    def of_past(self, taps: list[Array], precision: Precision) -> Array:
        """What the earlier inputs, oldest first, add to the units."""
        return matmul(jnp.concatenate(taps, -1), self.past, precision)

    def of_condition(self, condition: Array, voice: Array | None, precision: Precision) -> Array:
        """What `[time, batch, bins]` and a `[batch, units]` voice add to them."""
        units = self.condition(condition, precision)
        return units if voice is None else units + voice

    def __call__(self, x: Array, known: Array, precision: Precision) -> tuple[Array, Array]:
        """The next layer's input and this layer's skip, given the sum of those two."""
        gated = gated_halves(checkpoint_name(matmul(x, self.present, precision) + known, "mixed"))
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
        """Teacher forcing: `[batch, time]` to `[batch, time, size]`, each for the next value.

        `condition` is `[batch, time, bins]`, and `voices` `[layers, batch, units]`.
        """
        sizes, precision, time = self.config.network, self.config.precision, signal.shape[1]
        longest = (sizes.filter_size - 1) * max(sizes.dilations)

        # Keeping only `mixed` lets the gradient redo the cheap steps but not the wide products.
        policy = keeping("mixed", self.config.remat)

        @functools.partial(jax.checkpoint, prevent_cse=False, policy=policy)
        def run(carry: tuple[Array, Array], own: Any) -> tuple[tuple[Array, Array], None]:
            (x, skips), (layer, dilation, voice) = carry, read_once(own)
            padded = jnp.pad(x, ((longest, 0), (0, 0), (0, 0)))
            lags = range(sizes.filter_size - 1, 0, -1)
            taps = [lax.dynamic_slice_in_dim(padded, longest - n * dilation, time) for n in lags]
            known = layer.of_past(taps, precision) + layer.of_condition(condition, voice, precision)
            x, skip = layer(x, known, precision)
            return (x, skips + skip), None

        # Time leads, which makes each tap one run of memory.
        x, condition = self.embed(signal.T), condition.swapaxes(0, 1)
        skips = jnp.zeros((*x.shape[:2], len(self.head[0].kernel)))
        (_, skips), _ = lax.scan(run, (x, skips), (self.layers, np.array(sizes.dilations), voices))
        return self.read_out(skips).swapaxes(0, 1)
