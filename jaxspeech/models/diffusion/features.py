"""What the diffusion model is told about a recording."""

import numpy as np

from jaxspeech.audio.cepstra import normalised_cepstra
from jaxspeech.audio.mel import MelSpec, mel_spectrogram
from jaxspeech.audio.prosody import fill_unvoiced, track_pitch, track_volume
from jaxspeech.models.diffusion.config import CEPSTRA, ConditionerConfig

REVISION = 1  # Raise this when `analyse` changes, so that stored features are rebuilt.


def analyse(
    audio: np.ndarray, spec: MelSpec, conditioner: ConditionerConfig
) -> dict[str, np.ndarray]:
    """`[samples]` to `mel`, `f0`, `volume` and, for the built-in encoder, `units`, by frame."""
    mel, volume = mel_spectrogram(audio, spec), track_volume(audio, spec)
    features = {"mel": mel, "f0": fill_unvoiced(track_pitch(audio, spec)), "volume": volume}
    if conditioner.encoder == CEPSTRA:
        features["units"] = normalised_cepstra(mel, volume, spec, conditioner.unit_width)
    return features
