"""Which frames each step trains on: a pure function of the seed and the step."""

import collections
import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Protocol

import numpy as np

from jaxspeech.buckets import stack_padded
from jaxspeech.data.sobol import sobol
from jaxspeech.data.store import Clip, FeatureStore
from jaxspeech.errors import ConfigError, suggest

_MOST_HELD_OUT = 0.1  # Of the clips, when a count is asked for.
_VALIDATION_CROPS = 4  # Batches of them.

Batch = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class BatchPlan:
    size: int
    seed: int = 0
    crop_frames: int = 172  # For a family that trains on crops.
    prompt_frames: int = 128  # For one that takes a prompt.
    buckets: int = 8  # For one that trains on whole clips: the most shapes,
    most_frames: int = 2600  # and the longest clip.


class Batches(Protocol):
    def at(self, step: int) -> Batch:
        """Arrays `[batch, ...]`, among them each row's `lengths` in frames."""

    def for_validation(self) -> Iterator[Batch]: ...


def split_clips(
    clips: Sequence[Clip], held_out: int | Sequence[str]
) -> tuple[list[Clip], list[Clip]]:
    """The training and validation clips. `held_out` names the latter, or says how many at most."""
    if isinstance(held_out, int):
        validation = _pick(clips, min(held_out, int(len(clips) * _MOST_HELD_OUT)))
    else:
        stems = {clip: PurePosixPath(clip.name).stem for clip in clips}
        uses = collections.Counter(stems.values())
        by_name = {stem: clip for clip, stem in stems.items() if uses[stem] == 1}
        by_name |= {str(PurePosixPath(clip.name).with_suffix("")): clip for clip in clips}
        by_name |= {clip.name: clip for clip in clips}
        for name in held_out:
            if name not in by_name:
                raise ConfigError(
                    f"data.validation names {name!r}, which is no clip. {suggest(name, by_name)}"
                )
        validation = [by_name[name] for name in held_out]
    excluded = set(validation)
    training = [clip for clip in clips if clip not in excluded]
    if not training:
        raise ConfigError("data.validation names every clip. Leave some to train on.")
    return training, validation


def _pick(clips: Sequence[Clip], count: int) -> list[Clip]:
    """Chooses by name, so that adding clips seldom moves the split; never a speaker's last clip."""
    remaining = collections.Counter(clip.speaker for clip in clips)
    picked: list[Clip] = []
    for clip in sorted(clips, key=lambda clip: hashlib.sha256(clip.name.encode()).digest()):
        if len(picked) < count and remaining[clip.speaker] > 1:
            remaining[clip.speaker] -= 1
            picked.append(clip)
    return picked


class CropBatches:
    """Batches of random crops, with clips drawn in proportion to their length."""

    def __init__(
        self, store: FeatureStore, clips: Sequence[Clip], batch_size: int, crop: int, seed: int
    ) -> None:
        self._store, self._clips = store, clips
        self._batch_size, self._crop, self._seed = batch_size, crop, seed
        self._ends = np.cumsum([clip.frames for clip in clips])
        self._speaker_rows = {name: row for row, name in enumerate(store.speakers)}

    def at(self, step: int) -> Batch:
        """Zero-padded features `[batch, crop, ...]`, and `lengths`, `speaker` and `quantile`.

        Those are `[batch]`. The quantiles are evenly spread over [0, 1), to draw noise levels with.
        """
        random, size = np.random.default_rng([self._seed, step]), self._batch_size
        frames = random.integers(self._ends[-1], size=size)
        clips = [self._clips[i] for i in np.searchsorted(self._ends, frames, side="right")]
        return self._cut(clips, random) | {
            "speaker": np.array([self._speaker_rows[clip.speaker] for clip in clips], np.int32),
            "quantile": sobol(self._seed, step * size + np.arange(size)),
        }

    def _cut(self, clips: Sequence[Clip], random: np.random.Generator) -> Batch:
        frames = np.array([clip.frames for clip in clips])
        lengths = np.minimum(frames, self._crop)
        return self._read(clips, random.integers(frames - lengths + 1).tolist(), lengths.tolist())

    def _read(self, clips: Sequence[Clip], starts: Sequence[int], lengths: Sequence[int]) -> Batch:
        rows = list(map(self._store.read, clips, starts, lengths))
        batch = {name: stack_padded([row[name] for row in rows], self._crop) for name in rows[0]}
        return batch | {"lengths": np.array(lengths, np.int32)}

    def for_validation(self) -> Iterator[Batch]:
        return map(self.at, range(_VALIDATION_CROPS))
