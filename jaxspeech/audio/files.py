"""Reading and writing sound files."""

from pathlib import Path

import numpy as np
import soundfile
import soxr

from jaxspeech.errors import InputError
from jaxspeech.storage import StrPath, staged

# soundfile's names for its formats, and the other suffixes that those formats go by.
AUDIO_SUFFIXES = frozenset(
    f".{name.lower()}"
    for name in [*soundfile.available_formats(), "aif", "aifc", "oga", "opus", "snd", "sph", "wave"]
) - {".raw"}


def read_audio(path: StrPath, sample_rate: int) -> np.ndarray:
    """Reads any format that soundfile does, as mono float32 `[samples]` at `sample_rate`."""
    with Path(path).open("rb") as file:
        try:
            channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
        except (soundfile.LibsndfileError, TypeError) as error:
            reason = getattr(error, "error_string", str(error)).rstrip(".")
            raise InputError(
                f"{path} cannot be read as audio ({reason}). Save it as WAV, FLAC, OGG or MP3."
            ) from None
    if not np.isfinite(channels).all():
        raise InputError(f"{path} holds NaN or infinite samples. Export it again.")
    audio = channels.mean(axis=1)
    if rate != sample_rate:
        audio = soxr.resample(audio, rate, sample_rate)
    if not len(audio):
        raise InputError(f"{path} holds no samples.")
    return audio


def check_writable_format(path: Path) -> None:
    """Refuses a file name that says no audio format, before any long work is done."""
    if path.suffix[1:].upper() not in soundfile.available_formats():
        raise InputError(f"cannot tell an audio format from the name {path}. End it in .wav.")


def write_audio(path: StrPath, audio: np.ndarray, sample_rate: int) -> None:
    """Writes `[samples]` in the format that the suffix names, turned down if it would clip."""
    path = Path(path)
    check_writable_format(path)
    with staged(path) as draft:
        try:
            peak = np.abs(audio).max(initial=1.0)
            soundfile.write(draft, audio / peak, sample_rate, format=path.suffix[1:])
        except (soundfile.LibsndfileError, TypeError) as error:
            raise OSError(f"cannot write {path}: {error}") from None
