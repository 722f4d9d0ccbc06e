"""Activations that several families use."""

import jax
import jax.numpy as jnp
from jax import Array


def gated_tanh(signal: Array, gate: Array) -> Array:
    """WaveNet's gated unit (van den Oord et al. 2016, arXiv:1609.03499, equation 2)."""
    return jnp.tanh(signal) * jax.nn.sigmoid(gate)
