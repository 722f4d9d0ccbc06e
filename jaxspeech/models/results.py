"""What `generate` returns. In a notebook, a result plays and draws itself."""

import abc
import dataclasses
from collections.abc import Sequence
from dataclasses import field
from typing import Any, dataclass_transform

import numpy as np

from jaxspeech import notebook
from jaxspeech.audio import pictures
from jaxspeech.audio.griffin_lim import mel_to_audio
from jaxspeech.audio.mel import MelSpec, mel_spectrogram
from jaxspeech.audio.prosody import track_pitch

SHOWN_ITEMS, SHOWN_SECONDS = 4, 60  # A notebook stores all that it shows.
_SHOWN_POSITIONS = 4096

Sound = tuple[np.ndarray, int]
"""`[samples]` and their rate."""


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Result(abc.ABC):
    """Its arrays are as long as the longest item, and zero beyond each of `lengths`."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, eq=False, repr=False)

    @abc.abstractmethod
    def plot(self, item: int = 0) -> Any:
        """A Matplotlib figure of one item, or of its first minute."""

    def _sound(self, item: int) -> Sound | None:
        return None

    def _alignment(self, item: int) -> pictures.Alignment | None:
        return None

    def __repr__(self) -> str:
        fields = {name: x for name, x in vars(self).items() if isinstance(x, np.ndarray | int)}
        shown = (
            f"{name}={x}" if np.size(x) <= 16 and np.ndim(x) < 2 else f"{name}={list(np.shape(x))}"
            for name, x in fields.items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def _repr_html_(self) -> str:
        parts = [notebook.code(repr(self))]
        for item in range(len(vars(self)["lengths"]))[:SHOWN_ITEMS]:
            sound = self._sound(item)
            parts += [notebook.player(*sound) if sound else "", notebook.picture(self.plot(item))]
        return "".join(parts)


class MelResult(Result):
    mel: np.ndarray  # [batch, longest, bins], natural log
    lengths: np.ndarray  # [batch], in frames
    spec: MelSpec | None = field(default=None, kw_only=True)
    f0: np.ndarray | None = field(default=None, kw_only=True)  # [batch, time], as it was given
    trajectory: np.ndarray | None = field(
        default=None, kw_only=True
    )  # [states, batch, longest, bins]

    def plot(self, item: int = 0) -> Any:
        mel = self._shown(item)
        if self.spec is None:
            return pictures.latent_figure({f"item {item}": mel})
        f0 = None if self.f0 is None else self.f0[item, : len(mel)]
        return pictures.mel_figure({f"item {item}": mel}, self.spec, f0, self._alignment(item))

    def _sound(self, item: int) -> Sound | None:
        spec = self.spec
        return (mel_to_audio(self._shown(item), spec), spec.sample_rate) if spec else None

    def _shown(self, item: int) -> np.ndarray:
        spec = self.spec
        most = SHOWN_SECONDS * spec.sample_rate // spec.hop if spec else _SHOWN_POSITIONS
        return self.mel[item, : min(self.lengths[item], most)]


class SpeechResult(MelResult):
    """Its lengths are the sums of the durations, rounded down to the squeeze."""

    durations: np.ndarray  # [batch, tokens], in frames
    words: Sequence[pictures.Words] = field(
        default=(), kw_only=True
    )  # Each item's, if it came from a text.

    def _alignment(self, item: int) -> pictures.Alignment:
        assert self.spec
        durations, words = (
            np.trim_zeros(self.durations[item]),
            self.words[item] if self.words else (),
        )
        return pictures.Alignment.of_frames(durations, self.spec, words)


class AudioResult(Result):
    audio: np.ndarray  # [batch, longest]
    lengths: np.ndarray  # [batch], in samples
    sample_rate: int

    def plot(self, item: int = 0) -> Any:
        audio, rate = self._sound(item)
        hop = 1 << max(round(np.log2(rate / 86)), 2)  # About 12 ms.
        framing: dict[str, Any] = {"n_fft": 4 * hop, "window": 4 * hop, "hop": hop, "bins": 80}
        spec = MelSpec(sample_rate=rate, fmin=0, fmax=min(rate / 2, 8000), **framing)
        mels, f0 = {f"item {item}": mel_spectrogram(audio, spec)}, track_pitch(audio, spec)
        return pictures.mel_figure(mels, spec, f0, self._alignment(item))

    def _sound(self, item: int) -> Sound:
        samples = min(self.lengths[item], SHOWN_SECONDS * self.sample_rate)
        return self.audio[item, :samples], self.sample_rate


class SpokenResult(AudioResult):
    durations: np.ndarray  # [batch, tokens], in frames

    def _alignment(self, item: int) -> pictures.Alignment:
        shares = np.trim_zeros(self.durations[item]) / self.durations[item].sum()
        return pictures.Alignment(shares * self.lengths[item] / self.sample_rate)


class LatentResult(Result):
    latent: np.ndarray  # [batch, longest, latent_width]
    lengths: np.ndarray  # [batch]
    trajectory: np.ndarray | None = field(
        default=None, kw_only=True
    )  # [states, batch, longest, latent_width]
    as_mel: MelResult | None = field(default=None, kw_only=True)  # Of a model that speaks.

    def plot(self, item: int = 0) -> Any:
        if self.as_mel:
            return self.as_mel.plot(item)
        return MelResult(self.latent, self.lengths).plot(item)

    def _sound(self, item: int) -> Sound | None:
        return self.as_mel._sound(item) if self.as_mel else None


class UnitsResult(Result):
    units: np.ndarray  # [batch, longest, width]
    lengths: np.ndarray  # [batch], in frames

    def plot(self, item: int = 0) -> Any:
        return MelResult(self.units, self.lengths).plot(item)
