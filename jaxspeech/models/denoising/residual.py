"""DiffNet's residual layers, as functions of explicit weights, and the module that holds them."""

import functools
import math
import operator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from jaxspeech.layers.linear import Affine, torch_uniform
from jaxspeech.layers.remat import keeping
from jaxspeech.ops.activations import gated_halves
from jaxspeech.ops.convolution import Kernel, convolve, prepare_kernel
from jaxspeech.ops.fusion import compute_once, read_once
from jaxspeech.ops.masks import zero_padding
from jaxspeech.ops.precision import Precision, compute_dtype


class Layer(NamedTuple):
    """One layer's weights, in the form that is quickest to apply."""

    conv: Kernel
    condition: Affine  # Its bias includes the convolution's.
    residual: Affine
    skip: Affine


def _stage(params: dict[str, Any], precision: Precision, reused: bool) -> Layer:
    dtype, output = compute_dtype(precision), params["output"]
    kernels = jnp.split(output["kernel"].astype(dtype), 2, axis=-1)
    residual, skip = map(Affine, kernels, jnp.split(output["bias"], 2))
    condition = Affine(
        params["condition"]["kernel"].astype(dtype),
        params["condition"]["bias"] + params["conv"]["bias"],
    )
    conv = prepare_kernel(params["conv"]["kernel"], precision, reused=reused)
    return Layer(conv, condition, residual, skip)


def _apply(
    layer: Layer, dilation: int, hidden: Array, time: Array, condition: Array, mask: Array | None
) -> tuple[Array, Array]:
    """The residual and the skip output, given the layer's own time and projected condition."""
    # Masking here makes an item's end look to the convolution as it would without padding.
    mixed = convolve(zero_padding(hidden + time[:, None], mask), layer.conv, dilation) + condition
    gated = gated_halves(checkpoint_name(mixed, "mixed"), gate_first=True)
    precision = layer.conv.precision
    return layer.residual(gated, precision), layer.skip(gated, precision)


def _merge(hidden: Array, residual: Array) -> Array:
    return (hidden + residual) * math.sqrt(0.5)


class _Stacked(nn.Module):
    """A kernel and a bias for every layer, stacked on the first axis."""

    layers: int
    shape: tuple[int, ...]

    @nn.compact
    def __call__(self) -> dict[str, Array]:
        init = torch_uniform(math.prod(self.shape[:-1]))
        return {
            "kernel": self.param("kernel", init, (self.layers, *self.shape)),
            "bias": self.param("bias", init, (self.layers, self.shape[-1])),
        }


class ResidualStack(nn.Module):
    """Takes `hidden` `[batch, time, channels]` and `time` `[batch, layers, channels]`.

    Calling it scans over the layers, which keeps a gradient's compilation and memory small.
    `unrolled` runs the same layers from staged weights, which is quicker inside a sampler.
    Both return the float32 sum of the skip outputs.
    """

    layers: int
    channels: int
    condition_width: int
    dilation_cycle: int
    precision: Precision
    remat: bool

    def setup(self) -> None:
        channels, stacked = self.channels, functools.partial(_Stacked, self.layers)
        self.time = stacked((channels, channels))
        self.condition = stacked((self.condition_width, 2 * channels))
        self.conv = stacked((3, channels, 2 * channels))
        self.output = stacked((channels, 2 * channels))

    def __call__(self, hidden: Array, time: Array, condition: Array, mask: Array | None) -> Array:
        # Keeping only `mixed` lets the gradient redo the cheap steps but no matrix product.
        @functools.partial(jax.checkpoint, prevent_cse=False, policy=keeping("mixed", self.remat))
        def run_cycle(carry: tuple[Array, Array], cycle: Any) -> tuple[tuple[Array, Array], None]:
            hidden, skips = carry
            for i, (params, own_time) in enumerate(read_once(cycle)):
                layer = _stage(params, self.precision, reused=False)
                projected = layer.condition(condition, self.precision)
                residual, skip = _apply(layer, self._dilation(i), hidden, own_time, projected, mask)
                hidden, skips = _merge(hidden, residual), skips + skip
            return (hidden, skips), None

        # Dilations are static, so each iteration takes a whole cycle of them.
        period = self.layers if self.layers % self.dilation_cycle else self.dilation_cycle
        stacked = self._params(), time.swapaxes(0, 1)
        cycles = [
            jax.tree.map(operator.itemgetter(slice(i, None, period)), stacked)
            for i in range(period)
        ]
        (_, skips), _ = lax.scan(run_cycle, (hidden, jnp.zeros_like(hidden, jnp.float32)), cycles)
        return skips

    def project_time(self, embedding: Array) -> Array:
        """`[n, channels]` to what each layer adds to its input, `[n, layers, channels]`."""
        copies = jnp.broadcast_to(embedding, (self.layers, *embedding.shape))
        project = jax.vmap(lambda affine, x: affine(x, self.precision), out_axes=1)
        return project(Affine(**self.time()), copies)

    def stage(self) -> list[Layer]:
        params = self._params()
        return [
            _stage(jax.tree.map(operator.itemgetter(i), params), self.precision, reused=True)
            for i in range(self.layers)
        ]

    def unrolled(
        self, hidden: Array, time: Array, prepared: list[tuple[Layer, Array]], mask: Array | None
    ) -> Array:
        skips = jnp.zeros_like(hidden, jnp.float32)
        for i, (layer, projected) in enumerate(prepared):
            residual, skip = _apply(layer, self._dilation(i), hidden, time[:, i], projected, mask)
            hidden = compute_once(_merge, hidden, residual, weights=layer.residual.bias)
            skips += skip
        return skips

    @property
    def reach(self) -> int:
        """How many frames to either side an output depends on."""
        return sum(map(self._dilation, range(self.layers)))

    def _params(self) -> dict[str, Any]:
        return {"condition": self.condition(), "conv": self.conv(), "output": self.output()}

    def _dilation(self, layer: int) -> int:
        return 2 ** (layer % self.dilation_cycle)
