"""The non-causal WaveNet inside a coupling layer."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from jaxspeech.layers.convolution import Conv
from jaxspeech.layers.linear import Affine
from jaxspeech.ops.activations import gated_halves
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout
from jaxspeech.ops.masks import zero_padding
from jaxspeech.ops.precision import Precision, matmul

WORTH_KEEPING = "gated_stack"  # Names the values from which a gradient can cheaply redo the rest.


class GatedStack(nn.Module):
    """A projection, gated layers, and a projection of the sum of their skip outputs.

    The projections are merged into the layers next to them, which at Glow-TTS's sizes saves a
    seventh of the products.
    """

    layers: int
    kernel_size: int
    dilation_rate: int = 1  # Layer i has dilation dilation_rate ** i.
    dropout: float = 0.0
    weight_norm: bool = False
    precision: Precision = "float32"

    @nn.compact
    def __call__(
        self,
        x: Array,
        mask: Array,
        start: Affine,
        end: Affine,
        condition: Array | None = None,
        dropout: Dropout = NO_DROPOUT,
    ) -> Array:
        """`[batch, time, inputs]` to float32 `[batch, time, outputs]`, zero in the padding.

        Args:
            start: From the inputs to the layers' channels.
            end: From those channels to the outputs.
            condition: One vector per item, `[batch, width]`.
        """
        channels, outputs = end.kernel.shape
        conv = functools.partial(Conv, precision=self.precision, weight_norm=self.weight_norm)
        if condition is not None:
            condition = conv(2 * channels * self.layers, name="condition")(condition[:, None])
        # A channel of ones carries the first bias, which the padding must not get.
        source = zero_padding(jnp.pad(x, ((0, 0), (0, 0), (0, 1)), constant_values=1), mask)
        hidden, result = start(x, self.precision), end.bias
        for i in range(self.layers):
            shape = 2 * channels, self.kernel_size, self.dilation_rate**i
            dilated = conv(*shape, inputs=channels, name=f"conv_{i}")
            if i == 0:
                mixed = dilated(source, functools.partial(_fold_start, start))
            else:
                hidden = checkpoint_name(zero_padding(hidden, mask), WORTH_KEEPING)
                mixed = dilated(hidden)
            mixed = dropout.at(i)(mixed, self.dropout)
            if condition is not None:
                mixed += jnp.split(condition, self.layers, axis=-1)[i]
            gated = gated_halves(checkpoint_name(mixed, WORTH_KEEPING))
            is_last = i == self.layers - 1
            pointwise = conv(channels if is_last else 2 * channels, name=f"output_{i}")
            output = pointwise(gated, functools.partial(_fold_end, end))
            hidden = hidden if is_last else hidden + output[..., :channels]
            result += output[..., -outputs:]
        return checkpoint_name(zero_padding(result, mask), WORTH_KEEPING)


def _fold_start(start: Affine, conv: Affine) -> Affine:
    """The convolution as one of `start`'s inputs and a channel of ones."""
    rows = jnp.vstack(start)
    return Affine(jax.vmap(functools.partial(matmul, rows))(conv.kernel), conv.bias)


def _fold_end(end: Affine, pointwise: Affine) -> Affine:
    """The layer with `end`'s kernel applied to its last outputs, which are the skip's."""

    def fold(weights: Array) -> Array:
        residual, skip = jnp.split(weights, [weights.shape[-1] - len(end.kernel)], axis=-1)
        return jnp.concatenate([residual, matmul(skip, end.kernel)], -1)

    return jax.tree.map(fold, pointwise)
