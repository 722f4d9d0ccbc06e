"""NSF's harmonic source (Wang et al. 2019, arXiv:1904.12088)."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxspeech.audio.mel import MelSpec

_AMPLITUDE, _VOICED_NOISE = 0.1, 0.003


def frame_phases(f0: np.ndarray, spec: MelSpec, offsets: np.ndarray) -> np.ndarray:
    """Each harmonic's phase in cycles where each frame starts, `[batch, frames, harmonics]`.

    `f0` is `[batch, frames]` and `offsets` `[batch, harmonics]`. The sum is NumPy's, in float64,
    because float32 is hundreds of cycles out within a minute.
    """
    cycles = f0.astype(np.float64) * spec.hop / spec.sample_rate
    before = (cycles.cumsum(1) - cycles)[..., None] * np.arange(1, offsets.shape[1] + 1)
    return ((before + offsets[:, None]) % 1).astype(np.float32)


def harmonic_waves(f0: Array, phases: Array, noise: Array, spec: MelSpec) -> Array:
    """Sines and noise like standard normal `noise`, `[batch, frames, hop, harmonics]`."""
    orders, steps = jnp.arange(1, noise.shape[-1] + 1), jnp.arange(1, spec.hop + 1)[:, None]
    f0 = f0[..., None, None]
    cycles = phases[:, :, None] + f0 / spec.sample_rate * (steps * orders)
    voiced = _AMPLITUDE * jnp.sin(2 * np.pi * (cycles % 1)) + _VOICED_NOISE * noise
    return jnp.where(f0 > 0, voiced, _AMPLITUDE / 3 * noise)
