"""Reading and writing sound files, and reading stored arrays."""

import contextlib
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr

from jaxspeech.errors import InputError
from jaxspeech.limits import MOST_ARRAY_BYTES, MOST_AUDIO_SECONDS
from jaxspeech.storage import StrPath, staged

# soundfile's names for its formats, and the other suffixes that those formats go by.
AUDIO_SUFFIXES = frozenset(
    f".{name.lower()}"
    for name in [*soundfile.available_formats(), "aif", "aifc", "oga", "opus", "snd", "sph", "wave"]
) - {".raw"}
MEL_SUFFIX = ".npy"


def read_audio(path: StrPath, sample_rate: int) -> np.ndarray:
    """Reads any format that soundfile does, as mono float32 `[samples]` at `sample_rate`."""
    with Path(path).open("rb") as file:
        try:
            with soundfile.SoundFile(file) as sound:
                if sound.frames > MOST_AUDIO_SECONDS * (rate := sound.samplerate):
                    raise InputError(
                        f"{path} does not say how long it is, or lasts over "
                        f"{MOST_AUDIO_SECONDS // 3600} hours. Export it again, or cut it up."
                    )
                channels = sound.read(sound.frames, dtype="float32", always_2d=True)
        except (soundfile.LibsndfileError, TypeError, MemoryError) as error:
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


def read_array(path: Path) -> np.ndarray:
    """Maps a `.npy` file of numbers into memory."""
    with contextlib.suppress(ValueError, EOFError):
        if isinstance(array := np.load(path, mmap_mode="r"), np.ndarray):
            return array
    raise InputError(f"{path} is not a .npy array of numbers. Write it with np.save.")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a `.npz` file, by name."""
    # A damaged archive raises whatever its decompressor does.
    with path.open("rb") as file, contextlib.suppress(Exception):
        archive = np.load(file)
        if sum(entry.file_size for entry in archive.zip.infolist()) <= MOST_ARRAY_BYTES:
            return {name: np.asarray(array) for name, array in archive.items()}
    raise InputError(
        f"{path} is not a whole .npz file of up to {MOST_ARRAY_BYTES >> 30} GB of numbers. "
        "Write it with np.savez."
    )


def read_mel(path: Path, bins: int, *, square_is_transposed: bool = False) -> np.ndarray:
    """Float32 `[frames, bins]`, from that or from PyTorch's `[bins, frames]`."""
    array = read_array(path)
    mel = array[0] if array.ndim == 3 and len(array) == 1 else array
    if mel.ndim != 2 or bins not in mel.shape or not mel.size or mel.dtype.kind != "f":
        raise InputError(
            f"{path} holds {array.dtype.name} of shape {list(array.shape)}, but this model's mels "
            f"are real numbers with {bins} bins: [frames, {bins}] or [{bins}, frames]."
        )
    if mel.shape[1] != bins or (square_is_transposed and len(mel) == bins):
        mel = mel.T
    if not np.isfinite(mel).all():
        raise InputError(f"{path} holds NaN or infinite values. Compute it again.")
    return np.array(mel, np.float32)


def check_writable_format(path: Path) -> None:
    """Refuses a file name that says no audio format, before any long work is done."""
    if path.suffix[1:].upper() not in soundfile.available_formats():
        raise InputError(f"cannot tell an audio format from the name {path}. End it in .wav.")


def encode_audio(file: Path | BinaryIO, audio: np.ndarray, sample_rate: int, format: str) -> None:
    soundfile.write(file, audio / np.abs(audio).max(initial=1.0), sample_rate, format=format)


def write_audio(path: StrPath, audio: np.ndarray, sample_rate: int) -> None:
    """Writes `[samples]` in the format that the suffix names, turned down if it would clip."""
    path = Path(path)
    check_writable_format(path)
    with staged(path) as draft:
        try:
            encode_audio(draft, audio, sample_rate, path.suffix[1:])
        except (soundfile.LibsndfileError, TypeError) as error:
            raise OSError(f"cannot write {path}: {error}") from None
