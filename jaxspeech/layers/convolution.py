"""Convolution layers that follow the precision setting and start as PyTorch's do."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from jaxspeech.layers.linear import Affine, torch_uniform
from jaxspeech.layers.staging import staged
from jaxspeech.ops.convolution import (
    Kernel,
    convolve,
    convolve_transposed,
    prepare_kernel,
    split_phases,
)
from jaxspeech.ops.precision import Precision, compute_dtype


class Conv(nn.Module):
    """`[batch, time, inputs]` to `[batch, time, features]`, with zeros beyond both ends."""

    features: int
    width: int = 1
    dilation: int = 1
    precision: Precision = "float32"
    weight_norm: bool = False  # Whether each output's norm is a parameter of its own, `gain`.
    brief: bool = False  # See `prepare_kernel`.
    inputs: int | None = None  # Of the stored kernel, where a fold changes their number.

    def __call__(self, x: Array, fold: Callable[[Affine], Affine] | None = None) -> Array:
        """`fold` merges a linear layer on either side into this one's weights."""
        weights = self.weights(self.inputs or x.shape[-1])

        def prepare(reused: bool) -> tuple[Kernel, Array]:
            kernel, bias = fold(weights) if fold else weights
            return prepare_kernel(kernel, self.precision, reused=reused, brief=self.brief), bias

        # Keeping a plain matrix would only double its memory.
        is_plain = self.width == 1 and not (self.weight_norm or fold)
        kernel, bias = prepare(False) if is_plain else staged(self, "prepared", prepare)
        y = convolve(x, kernel, self.dilation)
        return y + bias.astype(y.dtype)

    @nn.compact
    def weights(self, inputs: int) -> Affine:
        """The kernel, `[width, inputs, features]` with its gain applied, and the bias."""
        init = torch_uniform(self.width * inputs)
        kernel = self.param("kernel", init, (self.width, inputs, self.features))
        bias = self.param("bias", init, (self.features,))
        if self.weight_norm:
            # The norm that a random kernel is expected to have.
            gain = self.param("gain", nn.initializers.constant(3**-0.5), (self.features,))
            kernel *= gain * lax.rsqrt(jnp.square(kernel).sum((0, 1)))
        return Affine(kernel, bias)


class Upsample(nn.Module):
    """A transposed convolution: `[batch, time, inputs]` to `[batch, time * stride, features]`."""

    features: int
    width: int
    stride: int
    precision: Precision = "float32"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        init = torch_uniform(self.width * self.features)
        kernel = self.param("kernel", init, (self.width, self.features, x.shape[-1]))
        bias = self.param("bias", init, (self.features,))
        dtype = compute_dtype(self.precision)
        phases = staged(self, "phases", lambda _: split_phases(kernel, self.stride).astype(dtype))
        trim = (self.width - self.stride) // 2
        return convolve_transposed(x, phases, trim, self.precision) + bias.astype(dtype)
