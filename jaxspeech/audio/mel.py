"""Mel spectrograms, and the spec that says which kind a model means."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from jaxspeech.audio.stft import hann_window, stft
from jaxspeech.buckets import resize
from jaxspeech.ops.precision import matmul
from jaxspeech.settings import Settings

_BLOCK_FRAMES = 256


class MelSpec(Settings):
    """Natural-log magnitudes on Slaney's mel scale. The defaults are those of NSF-HiFiGAN."""

    sample_rate: PositiveInt = 44100
    n_fft: PositiveInt = 2048
    window: PositiveInt = 2048
    hop: PositiveInt = 512
    bins: PositiveInt = 128
    fmin: NonNegativeFloat = 40.0
    fmax: PositiveFloat = 16000.0
    floor: PositiveFloat = 1e-5

    def __post_init__(self) -> None:
        if not self.hop <= self.window <= self.n_fft:
            raise ValueError(
                f"hop ({self.hop}), window ({self.window}) and n_fft ({self.n_fft}) "
                "must not decrease in that order."
            )
        if not self.fmin < self.fmax <= self.sample_rate / 2:
            raise ValueError(
                f"fmax ({self.fmax:g}) must lie above fmin ({self.fmin:g}) and at or below "
                f"half of sample_rate ({self.sample_rate})."
            )

    @property
    def margin(self) -> int:
        """How many samples a frame reaches before the hop that it stands for."""
        return (self.n_fft - self.hop) // 2


def band_edges(spec: MelSpec) -> np.ndarray:
    """`[bins + 2]` Hz: bin i rises from edge i, peaks at the next and ends at the one after."""
    # Slaney's scale is linear up to 15 mels (1 kHz), and then 27 mels span a factor of 6.4.
    per_mel = np.log(6.4) / 27
    low, high = (
        0.015 * hz if hz < 1000 else 15 + np.log(hz / 1000) / per_mel
        for hz in (spec.fmin, spec.fmax)
    )
    mels = np.linspace(low, high, spec.bins + 2)
    return np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) * per_mel))


@functools.cache
def filterbank(spec: MelSpec) -> np.ndarray:
    """`[n_fft // 2 + 1, bins]` triangles of equal area: librosa's, without its slow import."""
    edges = band_edges(spec)
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    hz = np.fft.rfftfreq(spec.n_fft, 1 / spec.sample_rate)[:, None]
    triangles = np.minimum((hz - left) / (peak - left), (right - hz) / (right - peak)).clip(0)
    return (triangles * 2 / (right - left)).astype(np.float32)


@functools.partial(jax.jit, static_argnames="spec")
def log_mel(padded: Array, spec: MelSpec) -> Array:
    """Already padded `[batch, samples]` to `[batch, frames, bins]`. Pure and differentiable."""
    spectrum = stft(padded, hann_window(spec.window, spec.n_fft), spec.hop)
    magnitude = jnp.sqrt(spectrum.real**2 + spectrum.imag**2 + 1e-9)
    return jnp.log(jnp.maximum(matmul(magnitude, jnp.asarray(filterbank(spec))), spec.floor))


def mel_spectrogram(audio: np.ndarray, spec: MelSpec) -> np.ndarray:
    """`[samples]` to `[max(samples // hop, 1), bins]`, with one compilation for every length."""
    frames = max(len(audio) // spec.hop, 1)
    after = spec.n_fft - spec.margin - min(spec.hop, len(audio))
    widths = (spec.margin, after)
    padded = np.pad(audio, widths, "reflect") if after < len(audio) else np.pad(audio, widths)
    padded = padded.astype(np.float32, copy=False)
    block_samples = (_BLOCK_FRAMES - 1) * spec.hop + spec.n_fft
    blocks = [
        log_mel(resize(padded[start * spec.hop :], block_samples)[None], spec)
        for start in range(0, frames, _BLOCK_FRAMES)
    ]
    return np.concatenate(jax.device_get(blocks), axis=1)[0, :frames]
