"""The short-time Fourier transform and its overlap-add, without centring or padding."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def hann_window(length: int, n_fft: int) -> np.ndarray:
    """A periodic Hann window in the middle of `[n_fft]`."""
    left = (n_fft - length) // 2
    return np.pad(np.hanning(length + 1)[:-1], (left, n_fft - length - left)).astype(np.float32)


def sine_window(n_fft: int, hop: int) -> np.ndarray:
    """`[n_fft]`, scaled so that the squares of overlapping windows add up to one."""
    sine = np.sin(np.pi * (np.arange(n_fft) + 0.5) / n_fft)
    return (sine * np.sqrt(2 * hop / n_fft)).astype(np.float32)


def stft(audio: Array, window: np.ndarray, hop: int) -> Array:
    """`[batch, samples]` to complex `[batch, (samples - n_fft) // hop + 1, n_fft // 2 + 1]`."""
    batch, samples = audio.shape
    n_fft = len(window)
    frames, hops_per_frame = (samples - n_fft) // hop + 1, -(-n_fft // hop)
    # Slices of whole hops, because a gather is slow on every back end.
    hops = _fit(audio, (frames + hops_per_frame - 1) * hop).reshape(batch, -1, hop)
    framed = jnp.concatenate([hops[:, i : i + frames] for i in range(hops_per_frame)], axis=-1)
    return jnp.fft.rfft(framed[..., :n_fft] * window)


def overlap_add(framed: Array, hop: int) -> Array:
    """`[batch, frames, n_fft]` to `[batch, (frames - 1) * hop + n_fft]`."""
    batch, frames, n_fft = framed.shape
    hops_per_frame = -(-n_fft // hop)
    pieces = jnp.split(_fit(framed, hops_per_frame * hop), hops_per_frame, axis=-1)
    shifted = [
        jnp.pad(piece, ((0, 0), (i, hops_per_frame - 1 - i), (0, 0)))
        for i, piece in enumerate(pieces)
    ]
    return sum(shifted[1:], shifted[0]).reshape(batch, -1)[:, : (frames - 1) * hop + n_fft]


def _fit(x: Array, size: int) -> Array:
    """Cuts or zero-pads the last axis."""
    return jnp.pad(x[..., :size], [(0, 0)] * (x.ndim - 1) + [(0, max(size - x.shape[-1], 0))])
