"""The feature folders that so-vits-svc's and DDSP-SVC's preprocessing leaves."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxspeech.data.corpus import (
    DEFAULT_SPEAKER,
    Recording,
    by_subfolder,
    files_ending,
    portable_name,
)
from jaxspeech.errors import CheckpointError, InputError
from jaxspeech.interop.formats import read_npy, read_weights_file
from jaxspeech.models import inputs
from jaxspeech.models.diffusion.config import ConditionerConfig
from jaxspeech.models.diffusion.features import stretch

# so-vits-svc's suffixes and DDSP-SVC's folders: the mel, units, f0, volume, and two augmented ones.
_SUFFIXES = ".mel.npy", ".soft.pt", ".f0.npy", ".vol.npy", ".aug_mel.npy", ".aug_vol.npy"
_FOLDERS = "mel", "units", "f0", "volume", "aug_mel", "aug_vol"
_SHIFTS = "pitch_aug_dict.npy"


def find_features(root: Path) -> list[Recording]:
    """Each clip by its mel, with its other files as `extras`. There may be none."""
    root = root / "train" if (root / "train" / "mel").is_dir() else root
    if all((root / folder).is_dir() for folder in _FOLDERS[:2]):
        return _ddsp(root)
    mels = {
        name: path
        for name, path in files_ending(root, ".npy").items()
        if name.endswith(_SUFFIXES[0])
    }

    def beside(mel: Path) -> tuple[Path, ...]:
        return tuple(Path(str(mel).removesuffix(_SUFFIXES[0]) + end) for end in _SUFFIXES[1:])

    return [
        dataclasses.replace(
            each, name=each.name.removesuffix(_SUFFIXES[0]), extras=beside(each.path)
        )
        for each in by_subfolder(mels)
    ]


def _ddsp(root: Path) -> list[Recording]:
    mels = files_ending(root / "mel", ".npy")
    # With several speakers, every subfolder's name starts with a speaker's id.
    ids = [re.match(r"0*([0-9]+)([-_][^/]*)?/", name) for name in mels]
    speakers = [found[1] for found in ids if found]
    return [
        Recording(
            mel,
            name.removesuffix(".npy"),
            speakers[i] if len(speakers) == len(mels) else DEFAULT_SPEAKER,
            extras=(
                *(root / kind / mel.relative_to(root / "mel") for kind in _FOLDERS[1:]),
                root / _SHIFTS,
            ),
        )
        for i, (name, mel) in enumerate(mels.items())
    ]


def read_features(
    recording: Recording, bins: int, conditioner: ConditionerConfig
) -> dict[str, np.ndarray]:
    """What `features.analyse` and, with `key_shift`, `features.augment` would give."""
    units_file, f0_file, volume_file, augmented_file, loud_file, *shifts = recording.extras
    mel = _checked(recording.path, read_npy(recording.path), frames=None, bins=bins)

    def by_frame(path: Path, values: Any, **axes: int) -> np.ndarray:
        """Some tools give a frame more than the mel has."""
        array = _checked(path, values, frames=None, **axes)
        if not 0 <= len(array) - len(mel) <= 2:
            raise InputError(f"{path} has {len(array)} frames, but its mel has {len(mel)}.")
        return array[: len(mel)]

    width, f0 = conditioner.unit_width, read_npy(f0_file)
    if shifts:
        units = by_frame(units_file, read_npy(units_file), unit_width=width)
    else:
        axes: dict[str, Any] = {"batch": 1, "unit_width": width, "frames": None}
        units = stretch(_checked(units_file, _read_torch(units_file), **axes)[0].T, len(mel))
        f0 = _pair(f0_file, f0)[0]
    volume = by_frame(volume_file, read_npy(volume_file))
    features = {"mel": mel, "f0": by_frame(f0_file, f0), "volume": volume, "units": units}
    if not conditioner.key_shift:
        return features
    augmented = read_npy(augmented_file)
    if shifts:
        shift = _shifts(shifts[0], shifts[0].stat().st_ctime_ns).get(recording.name)
    else:
        augmented, shift = _pair(augmented_file, augmented)
    return features | {
        "augmented_mel": by_frame(augmented_file, augmented, bins=bins),
        "augmented_volume": by_frame(loud_file, read_npy(loud_file)),
        "key_shift": _checked(f"The key shift of {recording.name}", shift).repeat(len(mel)),
    }


def _checked(source: object, values: Any, **axes: int | None) -> np.ndarray:
    return inputs.check_finite(str(source), inputs.float_array(str(source), values, **axes))


def _pair(path: Path, values: Any) -> Any:
    if not (isinstance(values, list | np.ndarray) and np.iterable(values) and len(values) == 2):
        raise InputError(f"{path} does not hold the pair that so-vits-svc saves. Compute it again.")
    return values


def _read_torch(path: Path) -> Any:
    try:
        return read_weights_file(path)
    except CheckpointError as error:
        raise InputError(str(error)) from None


@functools.lru_cache(1)
def _shifts(path: Path, _version: int) -> dict[str, Any]:
    if not isinstance(shifts := read_npy(path), dict):
        raise InputError(f"{path} does not hold key shifts by name. Compute it again.")
    return {
        portable_name(Path(str(name).replace("\\", "/"))): each for name, each in shifts.items()
    }
