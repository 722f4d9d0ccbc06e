"""Convolution layers that follow the precision setting and start as PyTorch's do."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from jaxspeech.layers.linear import torch_uniform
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

    @nn.compact
    def __call__(self, x: Array) -> Array:
        init = torch_uniform(self.width * x.shape[-1])
        kernel = self.param("kernel", init, (self.width, x.shape[-1], self.features))
        bias = self.param("bias", init, (self.features,))
        gain = None
        if self.weight_norm:
            # The norm that a random kernel is expected to have.
            gain = self.param("gain", nn.initializers.constant(3**-0.5), (self.features,))

        def prepare(reused: bool) -> Kernel:
            scale = 1 if gain is None else gain * lax.rsqrt(jnp.square(kernel).sum((0, 1)))
            return prepare_kernel(kernel * scale, self.precision, reused=reused, brief=self.brief)

        is_plain = self.width == 1 and gain is None  # Keeping it would only double its memory.
        y = convolve(
            x, prepare(False) if is_plain else staged(self, "prepared", prepare), self.dilation
        )
        return y + bias.astype(y.dtype)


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
