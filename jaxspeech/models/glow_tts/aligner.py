"""Aligns recordings with their transcripts, and measures how well each pair fits."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxspeech.data.store import Clip
from jaxspeech.data.utterances import UtteranceBatches
from jaxspeech.models.base import Params
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.model import GlowModel
from jaxspeech.models.glow_tts.module import GlowTTS
from jaxspeech.ops.masks import sequence_mask, zero_padding


@dataclasses.dataclass(frozen=True, eq=False)
class Aligned:
    clip: Clip
    durations: np.ndarray  # [tokens], which sum to the clip's frames
    misfit: float


def align(model: GlowModel, batches: UtteranceBatches) -> Iterator[Aligned]:
    for clips, batch in batches.with_clips():
        durations, misfits = jax.device_get(_align(model.config, model.params, batch))
        for row, clip in enumerate(clips):
            own = durations[row, : batch["token_lengths"][row]].copy()
            own[-1] += clip.frames - own.sum()  # The frames that the squeeze leaves over.
            yield Aligned(clip, own, float(misfits[row]))


@functools.partial(jax.jit, static_argnums=0)
def _align(config: GlowConfig, params: Params, batch: dict[str, Array]) -> tuple[Array, Array]:
    """Durations `[batch, tokens]`, and misfits `[batch]`.

    A misfit is how much better each frame's likeliest token explains it than the token that the
    transcript's order gives it, in nats per frame. Plain likelihood would mostly rank the clips by
    how noisy they are.
    """
    result = GlowTTS(config).bind({"params": params}).on_batch(batch)
    scores = result.scores
    is_token = sequence_mask(batch["token_lengths"], scores.shape[1])[..., None]
    best = scores.max(1, where=is_token, initial=-np.inf)
    given = jnp.take_along_axis(scores, result.alignment[:, None], axis=1)[:, 0]
    lost = zero_padding(best - given, result.alignment >= 0)
    return result.durations, lost.sum(1) / result.z_lengths
