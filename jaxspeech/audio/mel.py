"""Mel spectrograms, and the spec that says which kind a model means."""

import dataclasses
import functools
import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import NonNegativeFloat, PositiveFloat

from jaxspeech.audio.stft import hann_window, sine_window, stft
from jaxspeech.buckets import resize
from jaxspeech.errors import InputError
from jaxspeech.ops.precision import matmul
from jaxspeech.programs import program
from jaxspeech.settings import Rows, Settings, Size

Mel = TypeVar("Mel", np.ndarray, Array)

_BLOCK_FRAMES = 256
_LN10 = math.log(10)


class MelSpec(Settings):
    """Log magnitudes on Slaney's mel scale. The defaults are those of NSF-HiFiGAN."""

    sample_rate: Rows = 44100
    n_fft: Size = 2048
    window: Size = 2048
    hop: Size = 512
    bins: Size = 128
    fmin: NonNegativeFloat = 40.0
    fmax: PositiveFloat = 16000.0
    floor: PositiveFloat = 1e-5
    centred: bool = False  # Tacotron centres frame i on sample i * hop; HiFi-GAN, half a hop later.
    log10: bool = False  # In place of the natural logarithm.
    decibels: tuple[float, float] | None = None  # In place of either: this range becomes 0 to 1.
    # Each bin's mean and spread, which are taken off last. Empty if there are some, but unknown.
    statistics: tuple[tuple[float, PositiveFloat], ...] | None = None
    lws: bool = False  # The lws package's window, with frame i starting at sample i * hop.

    def __post_init__(self) -> None:
        if self.bins * self.n_fft > 1 << 26:
            raise ValueError(f"{self.bins} bins of an FFT of {self.n_fft} are beyond any real mel.")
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
        if self.decibels and not self.decibels[0] < self.decibels[1]:
            raise ValueError("decibels must be the lowest level and then the highest.")
        if self.statistics and len(self.statistics) != self.bins:
            raise ValueError(
                f"statistics must be a mean and a spread for each of {self.bins} bins."
            )

    @property
    def natural(self) -> "MelSpec":
        """The same analysis, as plain natural logarithms."""
        return dataclasses.replace(self, log10=False, decibels=None, statistics=None)

    @property
    def taper(self) -> np.ndarray:
        """The window, `[n_fft]`."""
        return (
            sine_window(self.n_fft, self.hop) if self.lws else hann_window(self.window, self.n_fft)
        )

    @property
    def margin(self) -> int:
        """How many samples a frame reaches before the hop that it stands for."""
        if self.lws:
            return 0
        return self.n_fft // 2 if self.centred else (self.n_fft - self.hop) // 2

    def frames(self, samples: int) -> int:
        return samples // self.hop + 1 if self.centred else max(samples // self.hop, 1)

    def describe(self) -> str:
        scale = "decibel " if self.decibels else "log10 " if self.log10 else ""
        return (
            f"{self.bins} {'' if self.statistics is None else 'standardised '}{scale}mel bins "
            f"from {self.fmin:g} to {self.fmax:g} Hz at {self.sample_rate} Hz, "
            f"hop {self.hop}, FFT {self.n_fft}"
        )

    def as_feature_settings(self) -> dict[str, Any]:
        """Without switches that are off, so that adding a switch leaves stored features valid."""
        values = self.to_dict().items()
        return {name: value for name, value in values if value is not False and value is not None}


def check_compatible(source: MelSpec, target: MelSpec) -> None:
    """Refuses a mel that a model for another kind would turn into the wrong sound."""
    # Centring shifts the sound by half a hop, and a floor touches only what is inaudible.
    fields = "sample_rate", "hop", "bins", "fmin", "fmax", "n_fft", "window", "lws"
    if differing := [name for name in fields if getattr(source, name) != getattr(target, name)]:
        given, wanted = (
            " and ".join(f"{name} = {getattr(spec, name):g}" for name in differing)
            for spec in (source, target)
        )
        raise InputError(
            f"The mel has {given}, but the vocoder was trained with {wanted}. "
            "Use a vocoder for this kind of mel."
        )
    if source != target and () in (source.statistics, target.statistics):
        raise InputError(
            "This vocoder takes mels that are standardised by its corpus's statistics, and those "
            "are not known. Add mel_mean and mel_scale to its hparams.json."
        )


def convert_mel(mel: Mel, source: MelSpec, target: MelSpec) -> Mel:
    """A mel of one kind as a mel of another, where the one follows from the other."""
    if source == target:
        return mel
    check_compatible(source, target)
    (scale, offset), (new_scale, new_offset) = _from_natural(source), _from_natural(target)
    mel = (mel - offset) * (new_scale / scale) + new_offset
    return mel.clip(0, 1) if target.decibels and not target.statistics else mel


def _from_natural(spec: MelSpec) -> tuple[Any, Any]:
    """What a natural logarithm is multiplied by, and what is then added."""
    scale, offset = 1 / _LN10 if spec.log10 else 1.0, 0.0
    if spec.decibels:
        low, high = spec.decibels
        scale, offset = 20 / _LN10 / (high - low), -low / (high - low)
    if not spec.statistics:
        return scale, offset
    mean, spread = np.array(spec.statistics, np.float32).T
    return scale / spread, (offset - mean) / spread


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
def log_mel(audio: Array, spec: MelSpec) -> Array:
    """`[batch, samples]` to `[batch, spec.frames(samples), bins]`. Pure and differentiable."""
    widths, mode = _padding(audio.shape[1], spec)
    return _analyse(jnp.pad(audio.astype(jnp.float32), ((0, 0), widths), mode), spec)


def _padding(samples: int, spec: MelSpec) -> tuple[tuple[int, int], Any]:
    after = spec.n_fft - spec.margin - (0 if spec.centred else min(spec.hop, samples))
    return (spec.margin, after), "reflect" if after < samples else "constant"


@program(1)
def _analyse(padded: Array, spec: MelSpec) -> Array:
    spectrum = stft(padded, spec.taper, spec.hop)
    # Only HiFi-GAN adds something under the root, but the gradient in silence needs a trace.
    trace = 1e-24 if spec.centred or spec.decibels else 1e-9
    magnitude = jnp.sqrt(spectrum.real**2 + spectrum.imag**2 + trace)
    mel = jnp.log(jnp.maximum(matmul(magnitude, jnp.asarray(filterbank(spec))), spec.floor))
    return convert_mel(mel, spec.natural, spec)


def mel_spectrogram(audio: np.ndarray, spec: MelSpec) -> np.ndarray:
    """`log_mel` of one `[samples]` recording, with one compilation for every length."""
    return mel_of_padded(np.pad(audio, *_padding(len(audio), spec)), spec)


def key_shifted_mel(audio: np.ndarray, spec: MelSpec, semitones: float) -> np.ndarray:
    """The mel that `[samples]` would have if their pitch and formants were that much higher.

    A longer transform, read as if it had the usual length, stretches the spectrum. It is NumPy's,
    since every shift would compile anew.
    """
    n_fft, window = (round(size * 2 ** (semitones / 12)) for size in (spec.n_fft, spec.window))
    longer = dataclasses.replace(spec, n_fft=n_fft, window=window, hop=min(spec.hop, window))
    padded = np.pad(audio, *_padding(len(audio), longer))
    frames = np.lib.stride_tricks.sliding_window_view(padded, n_fft)[:: spec.hop]
    spectrum = np.fft.rfft(frames[: spec.frames(len(audio))] * longer.taper)
    magnitude = np.sqrt(np.abs(spectrum) ** 2 + 1e-9) * (spec.window / window)
    mel = resize(magnitude, len(magnitude), spec.n_fft // 2 + 1) @ filterbank(spec)
    return np.log(np.maximum(mel, spec.floor), dtype=np.float32)


def mel_of_padded(padded: np.ndarray, spec: MelSpec) -> np.ndarray:
    """`[frames, bins]`: every frame that lies wholly within `[samples]`."""
    frames, padded = (len(padded) - spec.n_fft) // spec.hop + 1, padded.astype(np.float32)
    block_samples = (_BLOCK_FRAMES - 1) * spec.hop + spec.n_fft
    blocks = [
        _analyse(resize(padded[start * spec.hop :], block_samples)[None], spec)
        for start in range(0, frames, _BLOCK_FRAMES)
    ]
    return np.concatenate(jax.device_get(blocks), axis=1)[0, :frames]
