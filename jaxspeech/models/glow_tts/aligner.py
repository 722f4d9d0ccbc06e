"""Aligns recordings with their transcripts."""

import functools
from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from jaxspeech.data.store import Clip
from jaxspeech.data.utterances import UtteranceBatches
from jaxspeech.models.base import Params
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.model import GlowModel
from jaxspeech.models.glow_tts.module import GlowTTS


def align(model: GlowModel, batches: UtteranceBatches) -> Iterator[tuple[Clip, np.ndarray]]:
    """Each clip with its `[tokens]` durations, which sum to its frames."""
    for clips, batch in batches.with_clips():
        rows = np.asarray(_durations(model.config, model.params, batch))
        for clip, row, tokens in zip(clips, rows, batch["token_lengths"], strict=False):
            durations = row[:tokens].copy()
            durations[-1] += clip.frames - durations.sum()  # What the squeeze leaves over.
            yield clip, durations


@functools.partial(jax.jit, static_argnums=0)
def _durations(config: GlowConfig, params: Params, batch: dict[str, Array]) -> Array:
    return GlowTTS(config).bind({"params": params}).on_batch(batch).durations
