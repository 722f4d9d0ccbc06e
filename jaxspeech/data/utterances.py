"""Batches of whole utterances, in a few shapes, each holding clips of about one length."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxspeech.buckets import round_up
from jaxspeech.data.batches import Batch, BatchPlan, counts_of, share
from jaxspeech.data.store import Clip, FeatureStore, Span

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


class _Group(NamedTuple):
    shape: tuple[int, int]  # Frames and tokens.
    members: np.ndarray  # Indices of clips.


class UtteranceBatches:
    """Every clip comes once in an epoch, and a few twice to fill their bucket's last batch.

    A batch has features `[batch, frames, ...]`, `tokens` `[batch, tokens]`, and `lengths`,
    `token_lengths` and `speaker` `[batch]`.
    """

    def __init__(
        self,
        store: FeatureStore,
        clips: Sequence[Clip],
        plan: BatchPlan,
        speakers: Sequence[str],
        tokenize: Callable[[str], Sequence[int]],
        token_counts: Sequence[int],
    ) -> None:
        """Each clip's `token_counts` are given, so that a text is spelt only when it is used."""
        self._store, self._clips, self._plan, self._tokenize = store, clips, plan, tokenize
        self._speaker_rows = {name: row for row, name in enumerate(speakers)}
        frames, tokens = np.array([clip.frames for clip in clips]), np.array(token_counts)
        sizes = choose_buckets(frames, plan.buckets)
        buckets = np.searchsorted(sizes, frames)
        self._buckets = [
            _Group((int(size), round_up(int(tokens[own].max()), _TOKEN_STEP)), own)
            for bucket, size in enumerate(sizes)
            if len(own := np.flatnonzero(buckets == bucket))
        ]
        self._epoch = functools.lru_cache(2)(self._plan_epoch)
        self._steps_per_epoch = sum(-(-len(own) // plan.size) for _, own in self._buckets)

    def at(self, step: int, rows: range | None = None) -> Batch:
        epoch, place = divmod(step - 1, self._steps_per_epoch) if step else (0, 0)
        return self._load(self._epoch(epoch)[place], rows or range(self._plan.size))

    def for_validation(self, rows: range | None = None) -> Iterator[Batch]:
        size = self._plan.size
        return (self._load(group, rows or range(size)) for group in self._each_once(size))

    def with_clips(self) -> Iterator[tuple[list[Clip], Batch]]:
        """Every clip exactly once. A bucket's last batch ends in rows of length 0."""
        size = min(self._plan.size, max(len(own) for _, own in self._buckets))
        for group in self._each_once(size):
            yield [self._clips[i] for i in group.members], self._load(group, range(size))

    def _each_once(self, size: int) -> Iterator[_Group]:
        for shape, own in self._buckets:
            yield from (_Group(shape, own[i : i + size]) for i in range(0, len(own), size))

    def _plan_epoch(self, epoch: int) -> list[_Group]:
        random, size = np.random.default_rng([self._plan.seed, epoch]), self._plan.size
        batches = [
            _Group(shape, row)
            for shape, own in self._buckets
            for row in np.resize(own[random.permutation(len(own))], (-(-len(own) // size), size))
        ]
        return [batches[i] for i in random.permutation(len(batches))]

    def _load(self, group: _Group, rows: range) -> Batch:
        clips = [self._clips[i] for i in share(group.members.tolist(), rows)]
        tokens = np.zeros((len(rows), group.shape[1]), np.int32)
        spelt = [self._tokenize(clip.text) for clip in clips]
        for row, ids in zip(tokens, spelt, strict=False):
            row[: len(ids)] = ids
        spans = [Span(clip, 0, clip.frames) for clip in clips]
        return self._store.read_batch(spans, len(rows), group.shape[0]) | {
            "tokens": tokens,
            "lengths": counts_of([clip.frames for clip in clips], rows),
            "token_lengths": counts_of(list(map(len, spelt)), rows),
            "speaker": counts_of([self._speaker_rows[clip.speaker] for clip in clips], rows),
        }
