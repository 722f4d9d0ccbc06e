"""A content feature that needs no trained encoder."""

import numpy as np

from jaxspeech.audio.mel import MelSpec, band_edges

_SPEECH_RANGE = 10 ** (-40 / 20)
_BLUR_HZ = 300.0


def normalised_cepstra(
    mel: np.ndarray, volume: np.ndarray, spec: MelSpec, count: int
) -> np.ndarray:
    """`[frames, bins]` and `[frames]` to `[frames, count]` low-order cepstra.

    Low orders hold the spectral envelope. Removing each one's mean and spread over the recording
    removes most of the speaker and the microphone. Pauses are left out of those statistics, so
    that their length does not matter.
    """
    # A high voice's harmonics reach the low orders, and a model would follow them instead of f0.
    edges = band_edges(spec)
    centres, widths = edges[1:-1], edges[2:] - edges[:-2]
    blur = widths[:, None] * np.exp(-0.5 * (np.subtract.outer(centres, centres) / _BLUR_HZ) ** 2)
    envelope = np.log(np.exp(mel) @ (blur / blur.sum(axis=0)))

    basis = np.cos(np.pi / spec.bins * np.outer(np.arange(spec.bins) + 0.5, np.arange(count)))
    cepstra = envelope @ (basis * np.sqrt(2 / spec.bins))
    speech = cepstra[volume >= _SPEECH_RANGE * volume.max()]
    # A steady tone has no spread to divide by; speech has more than this in every order.
    spread = np.maximum(speech.std(axis=0), 0.25)
    return ((cepstra - speech.mean(axis=0)) / spread).astype(np.float32)
