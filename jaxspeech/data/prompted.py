"""Crops that each come with a prompt: the same voice, but never the same frames."""

import collections
from collections.abc import Sequence

import numpy as np

from jaxspeech.buckets import stack_padded
from jaxspeech.data.batches import Batch, BatchPlan, CropBatches
from jaxspeech.data.corpus import DEFAULT_SPEAKER
from jaxspeech.data.store import Clip, FeatureStore

SHORTEST_CLIP = 2  # A frame to learn and a frame to prompt with.
_PROMPT_SHARE = 4  # A clip that prompts itself keeps one frame in this many for that.


class PromptedBatches(CropBatches):
    """Adds `prompt` `[batch, prompt_frames, ...]`, cut from one feature, and `prompt_lengths`.

    It comes from another clip of the speaker, or else from another part of the same clip.
    """

    def __init__(
        self, store: FeatureStore, clips: Sequence[Clip], plan: BatchPlan, feature: str
    ) -> None:
        super().__init__(store, clips, plan.size, plan.crop_frames, plan.seed)
        self._feature, self._prompt_frames = feature, plan.prompt_frames
        self._by_speaker = collections.defaultdict(list)
        for clip in clips:
            if clip.speaker != DEFAULT_SPEAKER:  # Clips without a name may be of many voices.
                self._by_speaker[clip.speaker].append(clip)

    def _cut(self, clips: Sequence[Clip], random: np.random.Generator) -> Batch:
        starts, lengths, prompts = zip(*(self._place(clip, random) for clip in clips), strict=True)
        return self._read(clips, starts, lengths) | {
            "prompt": stack_padded(prompts, self._prompt_frames),
            "prompt_lengths": np.array(list(map(len, prompts)), np.int32),
        }

    def _place(self, clip: Clip, random: np.random.Generator) -> tuple[int, int, np.ndarray]:
        """A crop's start and length, and its prompt."""
        others = self._by_speaker[clip.speaker]
        kept = 0 if len(others) > 1 else max(clip.frames // _PROMPT_SHARE, 1)
        length = min(self._crop, clip.frames - kept)
        # A crop that would overhang moves inside. Otherwise a clip's ends would seldom be seen.
        centre = random.integers(clip.frames)
        start = int(np.clip(centre - length // 2, 0, clip.frames - length))
        if kept:
            source = clip
            span = max(range(start), range(start + length, clip.frames), key=len)
        else:
            drawn = others[random.integers(len(others) - 1)]
            source = others[-1] if drawn == clip else drawn
            span = range(source.frames)
        frames = min(len(span), self._prompt_frames)
        first = span[random.integers(len(span) - frames + 1)]
        return start, length, self._store.read(source, first, frames)[self._feature]
