"""A content feature that needs no trained encoder."""

import numpy as np

_SPEECH_RANGE = 10 ** (-40 / 20)


def normalised_cepstra(mel: np.ndarray, volume: np.ndarray, count: int) -> np.ndarray:
    """`[frames, bins]` and `[frames]` to `[frames, count]` low-order cepstra.

    Low orders hold the spectral envelope but not the harmonics. Removing each one's mean and spread
    over the recording removes most of the speaker and the microphone. Pauses are left out of those
    statistics, so that their length does not matter.
    """
    bins = mel.shape[-1]
    basis = np.cos(np.pi / bins * np.outer(np.arange(bins) + 0.5, np.arange(count)))
    cepstra = np.einsum("fb,bc->fc", mel, basis * np.sqrt(2 / bins))
    speech = cepstra[volume >= _SPEECH_RANGE * volume.max()]
    # A steady tone has no spread to divide by; speech has more than this in every order.
    spread = np.maximum(speech.std(axis=0), 0.25)
    return ((cepstra - speech.mean(axis=0)) / spread).astype(np.float32)
