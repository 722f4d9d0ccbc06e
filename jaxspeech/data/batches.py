"""Which frames each step trains on: a pure function of the seed and the step."""

import collections
import dataclasses
import hashlib
import heapq
from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

import numpy as np

from jaxspeech.buckets import resize
from jaxspeech.data.sobol import sobol
from jaxspeech.data.store import Clip, FeatureStore, Span
from jaxspeech.errors import ConfigError, suggest

_MOST_HELD_OUT = 0.1  # Of the clips, when a count is asked for.
_VALIDATION_CROPS = 4  # Batches of them.

_MOST_SUGGESTED = 20_000

T = TypeVar("T")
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
    """`rows` chooses one host's rows of the global batch. Those beyond its size are empty."""

    def at(self, step: int, rows: range | None = None) -> Batch:
        """Arrays `[rows, ...]`, among them each row's `lengths` in frames."""

    def for_validation(self, rows: range | None = None) -> Iterator[Batch]: ...


def share(items: Sequence[T], rows: range) -> Sequence[T]:
    return items[rows.start : rows.stop]


def counts_of(numbers: Sequence[int], rows: range) -> np.ndarray:
    """`[rows]`, with zeros for the empty ones."""
    return resize(np.array(numbers, np.int32), len(rows))


def split_clips(
    clips: Sequence[Clip], held_out: int | Sequence[str]
) -> tuple[list[Clip], list[Clip]]:
    """The training and validation clips. `held_out` names the latter, or says how many at most."""
    if isinstance(held_out, int):
        validation = _pick(clips, min(held_out, int(len(clips) * _MOST_HELD_OUT)))
    else:
        by_name = _by_name(clips, held_out)
        for name in held_out:
            if name not in by_name:
                known = [clip.name for clip in clips[:_MOST_SUGGESTED]]
                raise ConfigError(
                    f"data.validation names {name!r}, which is no clip. {suggest(name, known)}"
                )
        validation = [by_name[name] for name in held_out]
    excluded = {clip.name for clip in validation}
    training = [clip for clip in clips if clip.name not in excluded]
    if not training:
        raise ConfigError("data.validation names every clip. Leave some to train on.")
    return training, validation


def _by_name(clips: Sequence[Clip], wanted: Sequence[str]) -> dict[str, Clip]:
    """The clips that may be meant: by name, without its suffix, and by a stem that is unique."""
    meant = {*wanted, *(_stem(name) for name in wanted), *(n.rpartition("/")[2] for n in wanted)}
    near = [clip for clip in clips if _stem(clip.name) in meant]
    uses = collections.Counter(_stem(clip.name) for clip in near)
    by_name = {stem: clip for clip in near if uses[stem := _stem(clip.name)] == 1}
    by_name |= {clip.name.rpartition(".")[0]: clip for clip in near}
    return by_name | {clip.name: clip for clip in near}


def _stem(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0]


def _pick(clips: Sequence[Clip], count: int) -> list[Clip]:
    """Chooses by name, so that adding clips seldom moves the split; never a speaker's last clip."""
    remaining = collections.Counter(clip.speaker for clip in clips)
    picked: list[Clip] = []
    candidates = heapq.nsmallest(
        count and count + len(remaining),
        clips,
        key=lambda clip: hashlib.sha256(clip.name.encode()).digest(),
    )
    for clip in candidates:
        if len(picked) < count and remaining[clip.speaker] > 1:
            remaining[clip.speaker] -= 1
            picked.append(clip)
    return picked


class CropBatches:
    """Batches of random crops, with clips drawn in proportion to their length."""

    def __init__(
        self,
        store: FeatureStore,
        clips: Sequence[Clip],
        plan: BatchPlan,
        speakers: Sequence[str] = (),
    ) -> None:
        """A speaker who is not among `speakers` has row 0."""
        self._store, self._clips, self._plan = store, clips, plan
        self._ends = np.cumsum([clip.frames for clip in clips])
        self._speaker_rows = {name: row for row, name in enumerate(speakers)}

    def at(self, step: int, rows: range | None = None) -> Batch:
        """Zero-padded features `[rows, crop, ...]`, and `lengths`, `speaker` and `quantile`.

        Those are `[rows]`. The quantiles are evenly spread over [0, 1), to draw noise levels with.
        """
        seed, size = self._plan.seed, self._plan.size
        random, rows = np.random.default_rng([seed, step]), rows or range(size)
        frames = random.integers(self._ends[-1], size=size)
        clips = [self._clips[i] for i in np.searchsorted(self._ends, frames, side="right")]
        quantiles = sobol(seed, step * size + np.array(rows))
        return self._cut(clips, random, rows) | {"quantile": quantiles}

    def for_validation(self, rows: range | None = None) -> Iterator[Batch]:
        return (self.at(step, rows) for step in range(_VALIDATION_CROPS))

    def _cut(self, clips: Sequence[Clip], random: np.random.Generator, rows: range) -> Batch:
        """Draws for every clip, so that all hosts stay in step, and reads only `rows`."""
        frames = np.array([clip.frames for clip in clips])
        lengths = np.minimum(frames, self._plan.crop_frames)
        starts = random.integers(frames - lengths + 1)
        spans = list(map(Span, clips, starts.tolist(), lengths.tolist()))
        return self._read(share(spans, rows), rows)

    def _read(self, spans: Sequence[Span], rows: range) -> Batch:
        speakers = [self._speaker_rows.get(span.clip.speaker, 0) for span in spans]
        return self._store.read_batch(spans, len(rows), self._plan.crop_frames) | {
            "lengths": counts_of([span.frames for span in spans], rows),
            "speaker": counts_of(speakers, rows),
        }
