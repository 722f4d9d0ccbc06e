"""What the diffusion model is told about a recording."""

import zlib

import numpy as np

from jaxspeech.audio.cepstra import normalised_cepstra
from jaxspeech.audio.mel import MelSpec, key_shifted_mel, mel_spectrogram
from jaxspeech.audio.prosody import fill_unvoiced, track_pitch, track_volume
from jaxspeech.models.diffusion.config import CEPSTRA, ConditionerConfig

REVISION = 1  # Raise this when `analyse` changes, so that stored features are rebuilt.
_LARGEST_SHIFT = 5  # Semitones.


def analyse(
    audio: np.ndarray, spec: MelSpec, conditioner: ConditionerConfig
) -> dict[str, np.ndarray]:
    """`[samples]` to `mel`, `f0`, `volume` and, for the built-in encoder, `units`, by frame."""
    mel, volume = mel_spectrogram(audio, spec), track_volume(audio, spec)
    features = {"mel": mel, "f0": fill_unvoiced(track_pitch(audio, spec)), "volume": volume}
    if conditioner.encoder == CEPSTRA:
        features["units"] = normalised_cepstra(mel, volume, spec, conditioner.unit_width)
    return features


def augment(audio: np.ndarray, spec: MelSpec, name: str) -> dict[str, np.ndarray]:
    """Upstream's one augmented copy of a clip, at a key and a level that follow from its name."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    headroom = -np.log10(np.abs(audio).max() + 1e-5)
    shift = random.uniform(-_LARGEST_SHIFT, _LARGEST_SHIFT)
    audio = audio * np.float32(10 ** random.uniform(-1, np.clip(headroom, -1, 1)))
    mel = key_shifted_mel(audio, spec, shift)
    return {
        "augmented_mel": mel,
        "augmented_volume": track_volume(audio, spec),
        "key_shift": np.full(len(mel), shift, np.float32),
    }


def stretch(units: np.ndarray, frames: int) -> np.ndarray:
    """`[time, width]` at any rate to `[frames, width]`, each frame taking the unit it starts in."""
    return units[np.arange(frames) * len(units) // frames]
