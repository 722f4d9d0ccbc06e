"""Mels and Griffin-Lim, beside librosa and PyTorch."""

import librosa
import numpy as np
import torch

from benchmarks.conditions import Conditions
from benchmarks.timing import OURS, race
from jaxspeech.audio import mel_spectrogram, mel_to_audio, read_audio
from jaxspeech.audio.mel import filterbank
from jaxspeech.models.glow_tts.config import TacotronMel
from jaxspeech.training.recipe import load_recipe

SPEC, ITERATIONS = TacotronMel(), 48
_FRAMING = {"n_fft": SPEC.n_fft, "hop_length": SPEC.hop, "pad_mode": "reflect"}


def _speech(seconds: int) -> np.ndarray:
    clips = sorted(load_recipe("demo").data.location.rglob("*.flac"))
    sound = np.concatenate([read_audio(clip, SPEC.sample_rate) for clip in clips])
    return np.resize(sound, seconds * SPEC.sample_rate)


def analysis(conditions: Conditions, seconds: int) -> None:
    sound, bank = _speech(seconds), filterbank(SPEC)
    window, their_bank = conditions.tensors(SPEC.taper, bank)

    def with_torch() -> np.ndarray:
        (x,) = conditions.tensors(sound)
        spectrum = torch.stft(x, window=window, return_complex=True, **_FRAMING)
        return (spectrum.abs().T @ their_bank).clamp(SPEC.floor).log().cpu().numpy()

    sides = {
        OURS: lambda: mel_spectrogram(sound, SPEC),
        "librosa": lambda: np.log((abs(librosa.stft(sound, **_FRAMING)).T @ bank).clip(SPEC.floor)),
        "PyTorch eager": with_torch,
    }
    race(f"Mel, {seconds} s", sides, conditions.rounds, 1e-3)


def inversion(conditions: Conditions, seconds: int) -> None:
    """The two start from other phases, so it is the mels of their sounds that are compared."""
    mel = mel_spectrogram(_speech(seconds), SPEC)

    def with_librosa() -> np.ndarray:
        magnitude = librosa.util.nnls(filterbank(SPEC).T, np.exp(mel.T))
        return librosa.griffinlim(magnitude, n_iter=ITERATIONS, **_FRAMING)

    sides = {OURS: lambda: mel_to_audio(mel, SPEC), "librosa": with_librosa}
    heard = (mel_spectrogram(side(), SPEC)[: len(mel)] for side in sides.values())
    ours, theirs = (np.abs(np.exp(each) - np.exp(mel)).sum() / np.exp(mel).sum() for each in heard)
    race(f"Griffin-Lim, {seconds} s (mels off by {ours:.0%} and {theirs:.0%})", sides, 3, None)
