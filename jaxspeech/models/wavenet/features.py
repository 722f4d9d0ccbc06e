"""A recording as a WaveNet trains on it: whole hops of sound, and a frame of mel for each."""

import numpy as np

from jaxspeech.audio.mel import mel_of_padded
from jaxspeech.models.vocoder import Analysis
from jaxspeech.models.wavenet.config import WaveNetConfig

_SILENT_PEAK = 1e-4  # Scaling this up would only make noise loud.


def analyse(recording: np.ndarray, config: WaveNetConfig) -> Analysis:
    spec, samples, peak = config.mel, len(recording), float(np.abs(recording).max())
    gain = config.peak / peak if config.peak and peak > _SILENT_PEAK else 1.0
    # Where the recording starts within the first frames' sound.
    lead = spec.n_fft - spec.hop if spec.lws else 0 if spec.centred else -samples % spec.hop // 2
    frames, before = -(-(lead + samples) // spec.hop), spec.margin + lead
    widths = before, (frames - 1) * spec.hop + spec.n_fft - before - samples
    padded = gain * (
        np.pad(recording, widths) if spec.lws else np.pad(recording, widths, "reflect")
    )
    audio = padded[spec.margin :][: frames * spec.hop]
    return Analysis(audio, mel_of_padded(padded, spec), slice(lead, lead + samples), gain)
