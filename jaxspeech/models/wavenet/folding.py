"""One long utterance as a batch of overlapping segments, and their sounds as one again."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxspeech.audio.mel import MelSpec

_OVERLAP = 0.06  # Seconds. A segment settles in the first half, and fades in over the second.


@dataclasses.dataclass(frozen=True)
class Folding:
    spec: MelSpec
    count: int  # The most segments of one item.

    @property
    def overlap(self) -> int:
        """In frames."""
        return max(round(_OVERLAP * self.spec.sample_rate / self.spec.hop), 2)

    def segments(self, frames: int) -> list[slice]:
        overlap = self.overlap
        stride = max(-(-(frames - overlap) // self.count), overlap)
        starts = range(0, max(frames - overlap, 1), stride)
        return [slice(start, min(start + stride + overlap, frames)) for start in starts]

    def join(self, sounds: Sequence[np.ndarray]) -> np.ndarray:
        """The `[samples]` of one item's segments, in order, to its sound."""
        shared = self.overlap * self.spec.hop
        # Independent draws add up in power, not in amplitude.
        angle = np.linspace(-np.pi / 2, np.pi / 2, shared, dtype=np.float32).clip(0)
        parts = [sounds[0]]
        for sound in sounds[1:]:
            last = parts.pop()
            faded = last[-shared:] * np.cos(angle) + sound[:shared] * np.sin(angle)
            parts += [last[:-shared], faded.clip(-1, 1), sound[shared:]]
        return np.concatenate(parts)
