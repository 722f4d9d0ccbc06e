"""Batches of whole utterances, in a few shapes, each holding clips of about one length."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jaxspeech.buckets import resize, round_up, stack_padded
from jaxspeech.data.batches import Batch, BatchPlan
from jaxspeech.data.store import Clip, FeatureStore

_ENOUGH = 0.10  # A share of padding that is not worth another compilation.
_FRAME_STEP, _TOKEN_STEP = 16, 8


def choose_buckets(frames: np.ndarray, most: int) -> np.ndarray:
    """The fewest lengths, up to `most`, to pad `[clips]` to so that little is padding."""
    sizes, counts = np.unique(-(-frames // _FRAME_STEP) * _FRAME_STEP, return_counts=True)
    within = np.cumsum(counts)
    # plans[j]: the least total that the clips up to sizes[j] take, and the buckets that give it.
    plans = [(size * count, [size]) for size, count in zip(sizes, within, strict=True)]
    for _ in range(most - 1):
        if frames.sum() >= (1 - _ENOUGH) * plans[-1][0]:
            break
        totals, fewer = np.array([total for total, _ in plans]), list(plans)
        for j in range(1, len(sizes)):
            with_one_more = totals[:j] + sizes[j] * (within[j] - within[:j])
            plans[j] = with_one_more.min(), [*fewer[with_one_more.argmin()][1], sizes[j]]
    return np.array(plans[-1][1])


class UtteranceBatches:
    """Every clip comes once in an epoch, and a few twice to fill their bucket's last batch.

    A batch has features `[batch, frames, ...]`, `tokens` `[batch, tokens]`, and `lengths`,
    `token_lengths` and `speaker` `[batch]`.
    """

    def __init__(
        self,
        store: FeatureStore,
        tokens: Mapping[Clip, np.ndarray],
        speakers: Sequence[str],
        plan: BatchPlan,
    ) -> None:
        self._store, self._tokens, self._plan = store, tokens, plan
        self._speaker_rows = {name: row for row, name in enumerate(speakers)}
        sizes = choose_buckets(np.array([clip.frames for clip in tokens]), plan.buckets)
        members: dict[int, list[Clip]] = {int(size): [] for size in sizes}
        for clip in tokens:
            members[sizes[np.searchsorted(sizes, clip.frames)]].append(clip)
        self._buckets = {
            (size, round_up(max(len(tokens[clip]) for clip in clips), _TOKEN_STEP)): clips
            for size, clips in members.items()
        }
        self._epoch = functools.lru_cache(1)(self._plan_epoch)
        self._steps_per_epoch = len(self._epoch(0))

    def at(self, step: int) -> Batch:
        epoch, place = divmod(step - 1, self._steps_per_epoch) if step else (0, 0)
        return self._load(*self._epoch(epoch)[place])

    def with_clips(self) -> Iterator[tuple[list[Clip], Batch]]:
        """Every clip exactly once. A bucket's last batch ends in rows of length 0."""
        size = min(self._plan.size, max(map(len, self._buckets.values())))
        for shape, clips in self._buckets.items():
            for first in range(0, len(clips), size):
                chosen = clips[first : first + size]
                batch = self._load(shape, chosen)
                yield chosen, {name: resize(array, size) for name, array in batch.items()}

    def for_validation(self) -> Iterator[Batch]:
        return (batch for _, batch in self.with_clips())

    def _plan_epoch(self, epoch: int) -> list[tuple[tuple[int, int], list[Clip]]]:
        random, size = np.random.default_rng([self._plan.seed, epoch]), self._plan.size
        batches = [
            (shape, [clips[i] for i in row])
            for shape, clips in self._buckets.items()
            for row in np.resize(random.permutation(len(clips)), (-(-len(clips) // size), size))
        ]
        return [batches[i] for i in random.permutation(len(batches))]

    def _load(self, shape: tuple[int, int], clips: Sequence[Clip]) -> Batch:
        rows, tokens = list(map(self._store.read, clips)), [self._tokens[clip] for clip in clips]
        batch = {name: stack_padded([row[name] for row in rows], shape[0]) for name in rows[0]}
        return batch | {
            "tokens": stack_padded(tokens, shape[1]),
            "lengths": np.array([clip.frames for clip in clips], np.int32),
            "token_lengths": np.array(list(map(len, tokens)), np.int32),
            "speaker": np.array([self._speaker_rows[clip.speaker] for clip in clips], np.int32),
        }
