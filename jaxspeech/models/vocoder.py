"""What vocoders have in common, and the last step of every mel model: making it audible."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxspeech.audio.griffin_lim import mel_to_audio
from jaxspeech.audio.mel import MelSpec, check_compatible, convert_mel, mel_spectrogram
from jaxspeech.audio.prosody import fill_unvoiced, track_pitch
from jaxspeech.buckets import resize, round_up, stack_padded
from jaxspeech.errors import InputError
from jaxspeech.models import inputs
from jaxspeech.models.base import Config, Model
from jaxspeech.models.results import AudioResult


@dataclasses.dataclass(frozen=True, eq=False)
class Analysis:
    audio: np.ndarray  # [samples]: the sound that the mel stands for
    mel: np.ndarray  # [frames, bins]
    recording: slice  # Where the recording lies in that sound,
    gain: float = 1.0  # and what it was multiplied by.
    f0: np.ndarray | None = None  # [frames], for a vocoder that takes it

    def as_recorded(self, audio: np.ndarray) -> np.ndarray:
        """Sound that was made from the mel, at the recording's place and level."""
        return audio[self.recording] / self.gain


class Vocoder(Model[Config]):
    @property
    @abc.abstractmethod
    def mel(self) -> MelSpec:
        """The kind of mel that it was trained on."""

    @property
    def takes_f0(self) -> bool:
        return False

    @abc.abstractmethod
    def generate(
        self,
        mel: ArrayLike,
        *,
        lengths: ArrayLike | None = None,
        spec: MelSpec | None = None,
        seed: ArrayLike | None = None,
    ) -> AudioResult:
        """Turns a batch of mels into sound.

        Args:
            mel: `[batch, frames, bins]`.
            lengths: `[batch]` in frames. Whatever lies beyond them is ignored.
            spec: What kind of mel it is, such as another model's `config.mel`. It is converted
                to this model's kind, or refused. Without it, the mel is taken to be of that kind.
            seed: For a vocoder that draws at random: one (default 0), or one per item.
        """

    def analyse(self, recording: np.ndarray) -> Analysis:
        """A `[samples]` recording as this model's training saw its own."""
        spec, samples = self.mel, len(recording)
        audio = resize(recording, round_up(samples, spec.hop))
        f0 = fill_unvoiced(track_pitch(audio, spec)) if self.takes_f0 else None
        return Analysis(audio, mel_spectrogram(audio, spec), slice(samples), f0=f0)

    def _checked(
        self, mel: Any, lengths: Any, spec: MelSpec | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`generate`'s arguments as a mel of this model's kind, and its lengths."""
        spec = spec or self.mel
        array = inputs.float_array("mel", mel, batch=None, frames=None, bins=spec.bins)
        frames = inputs.item_lengths(lengths, *array.shape[:2])
        array = inputs.sequence("mel", array, frames, batch=None, frames=None, bins=None)
        if spec.decibels and not -0.5 < (level := array.sum() / frames.sum() / spec.bins) < 1.5:
            raise InputError(
                f"This mel averages {level:.2g}, so it is of another kind than the vocoder's, "
                f"which runs from 0 to 1 ({spec.describe()}). Say which kind it is with `spec` "
                "(--log for a .npy file), or compute it again."
            )
        return convert_mel(array, spec, self.mel), frames


def check_vocoder(vocoder: Any, spec: MelSpec | None = None) -> None:
    """Refuses, before any work is done, what is no vocoder or is one for another kind of mel."""
    if not isinstance(vocoder, Vocoder):
        found = f"a {vocoder.config.family} model" if isinstance(vocoder, Model) else repr(vocoder)
        raise InputError(
            f"A vocoder is needed, such as a HiFi-GAN or WaveNet, but this is {found:.80}."
        )
    check_compatible(spec or vocoder.mel, vocoder.mel)


def make_audible(
    mels: Sequence[np.ndarray],
    spec: MelSpec,
    vocoder: Vocoder[Any] | None,
    seed: ArrayLike | None = None,
    f0: Sequence[np.ndarray] = (),
) -> list[np.ndarray]:
    """`[frames, bins]` mels to `[frames * hop]` sounds, by Griffin-Lim if there is no vocoder."""
    if vocoder is None:
        return [mel_to_audio(mel, spec) for mel in mels]
    lengths = np.array(list(map(len, mels)))
    pitch: dict[str, Any] = {"f0": stack_padded(f0)} if vocoder.takes_f0 else {}
    result = vocoder.generate(stack_padded(mels), lengths=lengths, spec=spec, seed=seed, **pitch)
    return [row[:length] for row, length in zip(result.audio, result.lengths, strict=True)]
