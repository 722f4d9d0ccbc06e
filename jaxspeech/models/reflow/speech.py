"""Text and sound to a speaking model's phones and prompts, and its latents to mels."""

import dataclasses
import os
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxspeech.audio.files import read_audio
from jaxspeech.audio.mel import MelSpec, mel_spectrogram
from jaxspeech.buckets import stack_padded
from jaxspeech.errors import InputError
from jaxspeech.models import inputs
from jaxspeech.models.glow_tts.model import GlowModel
from jaxspeech.models.reflow.config import SpeechConfig
from jaxspeech.storage import StrPath

DURATIONS = "durations"  # The Glow-TTS model's name within the model folder.
_SILENT_PEAK = 1e-4

Prompt = StrPath | ArrayLike
"""A sound file, or `[samples]` at the model's sample rate."""


@dataclasses.dataclass(frozen=True)
class Speech:
    config: SpeechConfig
    glow: GlowModel

    @property
    def mel(self) -> MelSpec:
        return self.glow.config.mel

    def to_latent(self, mel: np.ndarray) -> np.ndarray:
        return (mel - self.config.mel_mean) / self.config.mel_std

    def to_mel(self, latent: np.ndarray) -> np.ndarray:
        return latent * self.config.mel_std + self.config.mel_mean

    def prompt(self, sound: Prompt | None) -> np.ndarray:
        """`generate`'s prompt, `[1, frames, bins]`."""
        audio: Any = sound
        if sound is None:
            raise InputError(
                "This model takes its voice from a recording. "
                "Name one with --prompt (prompt= in Python)."
            )
        if isinstance(sound, str | os.PathLike):
            audio = read_audio(sound, self.mel.sample_rate)
        if not np.size(audio) or np.abs(_samples(audio)).max() < _SILENT_PEAK:
            raise InputError("The prompt is empty or silent. Give a few seconds of speech.")
        return self.to_latent(mel_spectrogram(_samples(audio), self.mel))[None]

    def phones(
        self,
        tokens: np.ndarray,
        lengths: ArrayLike | None = None,
        speaker: inputs.Speaker = None,
        length_scale: ArrayLike | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`[batch, tokens]` ids to `generate`'s phones, `[batch, frames]`, and their lengths.

        `speaker` is whose pace to take, by default that of all the speakers together.
        """
        speaker = dict.fromkeys(self.glow.speakers, 1.0) if speaker is None else speaker
        durations = self.glow.durations(tokens, lengths, speaker, length_scale)
        rows = [np.repeat(ids[: len(row)], row) for ids, row in zip(tokens, durations, strict=True)]
        return stack_padded(rows), durations.sum(1)


def _samples(audio: Any) -> np.ndarray:
    return inputs.check_finite("prompt", inputs.float_array("prompt", audio, samples=None))
