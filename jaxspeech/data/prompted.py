"""Crops that each come with a prompt: the same voice, but never the same frames."""

import collections
from collections.abc import Sequence

import numpy as np

from jaxspeech.data.batches import Batch, BatchPlan, CropBatches, counts_of, share
from jaxspeech.data.corpus import DEFAULT_SPEAKER
from jaxspeech.data.store import Clip, FeatureStore, Span

SHORTEST_CLIP = 2  # A frame to learn and a frame to prompt with.
_PROMPT_SHARE = 4  # A clip that prompts itself keeps one frame in this many for that.


class PromptedBatches(CropBatches):
    """Adds `prompt` `[batch, prompt_frames, ...]`, cut from one feature, and `prompt_lengths`.

    It comes from another clip of the speaker, or else from another part of the same clip.
    """

    def __init__(
        self, store: FeatureStore, clips: Sequence[Clip], plan: BatchPlan, feature: str
    ) -> None:
        super().__init__(store, clips, plan)
        self._feature, self._by_speaker = feature, collections.defaultdict(list)
        for clip in clips:
            if clip.speaker != DEFAULT_SPEAKER:  # Clips without a name may be of many voices.
                self._by_speaker[clip.speaker].append(clip)

    def _cut(self, clips: Sequence[Clip], random: np.random.Generator, rows: range) -> Batch:
        placed = share([self._place(clip, random) for clip in clips], rows)
        crops, prompts = [crop for crop, _ in placed], [prompt for _, prompt in placed]
        read = self._store.read_batch(prompts, len(rows), self._plan.prompt_frames, self._feature)
        return self._read(crops, rows) | {
            "prompt": read[self._feature],
            "prompt_lengths": counts_of([prompt.frames for prompt in prompts], rows),
        }

    def _place(self, clip: Clip, random: np.random.Generator) -> tuple[Span, Span]:
        """A crop and its prompt."""
        others = self._by_speaker[clip.speaker]
        kept = 0 if len(others) > 1 else max(clip.frames // _PROMPT_SHARE, 1)
        length = min(self._plan.crop_frames, clip.frames - kept)
        # A crop that would overhang moves inside. Otherwise a clip's ends would seldom be seen.
        centre = int(random.integers(clip.frames))
        start = min(max(centre - length // 2, 0), clip.frames - length)
        if kept:
            source = clip
            span = max(range(start), range(start + length, clip.frames), key=len)
        else:
            drawn = others[random.integers(len(others) - 1)]
            source = others[-1] if drawn == clip else drawn
            span = range(source.frames)
        frames = min(len(span), self._plan.prompt_frames)
        first = span[random.integers(len(span) - frames + 1)]
        return Span(clip, start, length), Span(source, first, frames)
