"""Pitch and volume, one value per mel frame."""

import numpy as np
import parselmouth

from jaxspeech.audio.mel import MelSpec

LOWEST_PITCH, HIGHEST_PITCH = 65.0, 1100.0
SILENT_VOLUME = 10 ** (-60 / 20)


def track_pitch(audio: np.ndarray, spec: MelSpec) -> np.ndarray:
    """`[samples]` to `[frames]` in Hz, 0 where unvoiced, by Praat's autocorrelation method."""
    frames = max(len(audio) // spec.hop, 1)
    # Praat needs three periods of the lowest pitch around each time that it analyses.
    margin = int(2 * spec.sample_rate / LOWEST_PITCH) + spec.hop
    sound = parselmouth.Sound(
        np.pad(audio.astype(np.float64), margin), spec.sample_rate, -margin / spec.sample_rate
    )
    period = spec.hop / spec.sample_rate
    pitch = sound.to_pitch_ac(period, pitch_floor=LOWEST_PITCH, pitch_ceiling=HIGHEST_PITCH)
    first = round((period / 2 - pitch.x1) / period)
    return pitch.selected_array["frequency"][first : first + frames].astype(np.float32)


def fill_unvoiced(f0: np.ndarray) -> np.ndarray:
    """Interpolates `[frames]` through its zeros. With nothing voiced, it stays zero."""
    voiced = np.flatnonzero(f0)
    if not len(voiced):
        return f0
    return np.interp(np.arange(len(f0)), voiced, f0[voiced]).astype(np.float32)


def track_volume(audio: np.ndarray, spec: MelSpec) -> np.ndarray:
    """`[samples]` to `[frames]`: the RMS of one hop around each frame's start, as upstream."""
    frames = max(len(audio) // spec.hop, 1)
    power = np.pad(np.square(audio, dtype=np.float32), (spec.hop // 2, spec.hop), "reflect")
    return np.sqrt(power[: frames * spec.hop].reshape(frames, spec.hop).mean(axis=1))
