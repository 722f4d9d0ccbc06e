"""Audio files, mel spectrograms, pitch, loudness and Griffin-Lim."""

from jaxspeech.audio.files import read_audio, write_audio
from jaxspeech.audio.griffin_lim import griffin_lim, mel_to_audio
from jaxspeech.audio.mel import MelSpec, log_mel, mel_spectrogram
from jaxspeech.audio.prosody import track_pitch, track_volume

__all__ = [
    "MelSpec",
    "griffin_lim",
    "log_mel",
    "mel_spectrogram",
    "mel_to_audio",
    "read_audio",
    "track_pitch",
    "track_volume",
    "write_audio",
]
