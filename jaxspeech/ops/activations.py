"""Activations that several families use."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def mish(x: Array) -> Array:
    """Spelt out, because the ONNX converter gives `jax.nn.mish` an operator that opset 16 lacks."""
    return x * jnp.tanh(jax.nn.softplus(x))


def gelu(x: Array) -> Array:
    """By erf, as in PyTorch. `jax.nn.gelu` takes erfc, which XLA computes in three passes."""
    share = 0.5 + 0.5 * jax.lax.erf(x.astype(jnp.float32) * 0.5**0.5)  # It cancels below zero.
    return (x * share).astype(x.dtype)


def gated_tanh(signal: Array, gate: Array) -> Array:
    """WaveNet's gated unit (van den Oord et al. 2016, arXiv:1609.03499, equation 2)."""
    return gated_halves(jnp.concatenate(jnp.broadcast_arrays(signal, gate), axis=-1))


def gated_halves(mixed: Array, gate_first: bool = False) -> Array:
    """The tanh of one half of `[..., 2n]` times the sigmoid of the other."""
    # A sigmoid is a tanh at half the slope, so one pass serves both halves.
    order = slice(None, None, -1 if gate_first else 1)
    slopes = np.repeat([1, 0.5][order], mixed.shape[-1] // 2).astype(mixed.dtype)
    signal, gate = jnp.split(jnp.tanh(mixed * slopes), 2, axis=-1)[order]
    return signal * (0.5 + 0.5 * gate)
