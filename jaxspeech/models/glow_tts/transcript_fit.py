"""Measures how well each transcript fits its recording.

Glow-TTS's own likelihood cannot tell: it learns a wrong transcript by heart as readily as a right
one. So the judge is a model too small for that, one mean spectrum per symbol, and it is estimated
from the other clips.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxspeech.buckets import resize, stack_padded
from jaxspeech.data.store import Clip
from jaxspeech.data.utterances import UtteranceBatches
from jaxspeech.models.glow_tts.objective import alignment_scores
from jaxspeech.ops.alignment import from_durations, search_alignment, spread, to_durations
from jaxspeech.ops.masks import sequence_mask, zero_padding
from jaxspeech.ops.precision import matmul
from jaxspeech.programs import program
from jaxspeech.text.tokenizer import TextConfig

_CEPSTRA, _ROUNDS, _DECOYS = 13, 3, 4
_PRIOR_FRAMES = 10  # Draw a rare symbol's mean towards the average frame.


def transcript_fits(
    batches: UtteranceBatches, durations: Mapping[Clip, np.ndarray], text: TextConfig
) -> dict[Clip, float]:
    """By how many nats a frame each transcript explains its clip better than it does backwards.

    The means start from the given durations, and are estimated again from their own alignments.
    """
    current, fits = dict(durations), {}
    for _ in range(_ROUNDS):
        totals = sum(
            _tally(text, batch, _rows(current, clips, batch)).sum(0)
            for clips, batch in batches.with_clips()
        )
        for clips, batch in batches.with_clips():
            results = jax.device_get(_judge(text, batch, _rows(current, clips, batch), totals))
            for clip, realigned, fit in zip(clips, *results, strict=False):
                current[clip], fits[clip] = realigned, float(fit)
    return fits


def _rows(durations: Mapping[Clip, np.ndarray], clips: list[Clip], batch: Mapping) -> np.ndarray:
    return resize(stack_padded([durations[clip] for clip in clips]), *batch["tokens"].shape)


def _observe(text: TextConfig, batch: Mapping[str, Array]) -> tuple[Array, Array]:
    """Standardised `[batch, frames, cepstra]`, and each token's symbol `[batch, tokens]`."""
    mask = sequence_mask(batch["lengths"], batch["mel"].shape[1])
    cepstra = jax.scipy.fft.dct(batch["mel"], norm="ortho")[..., :_CEPSTRA]
    cepstra -= cepstra.mean(1, keepdims=True, where=mask[..., None])
    cepstra /= cepstra.std(1, keepdims=True, where=mask[..., None]) + 1e-3
    symbols = batch["tokens"]
    if text.add_blank:  # A blank sounds like the symbol before it.
        symbols = symbols[:, np.maximum((np.arange(symbols.shape[1]) - 1) | 1, 1)]
    return zero_padding(cepstra, mask), symbols


@program(0)
def _tally(text: TextConfig, batch: Mapping[str, Array], durations: Array) -> Array:
    """`[batch, symbols, cepstra + 1]`: the sum of each symbol's frames, and then their number."""
    cepstra, symbols = _observe(text, batch)
    alignment = from_durations(durations, cepstra.shape[1])
    heard = spread(jax.nn.one_hot(symbols, len(text.labels)), alignment)
    counted = jnp.pad(cepstra, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    return jax.vmap(matmul)(heard.swapaxes(1, 2), counted)


@program(0)
def _judge(
    text: TextConfig, batch: Mapping[str, Array], durations: Array, totals: Array
) -> tuple[Array, Array]:
    """New durations `[batch, tokens]`, and fits `[batch]`."""
    cepstra, symbols = _observe(text, batch)
    others = totals - _tally(text, batch, durations)
    means = spread(others[..., :-1] / (others[..., -1:] + _PRIOR_FRAMES), symbols)
    counts, frames, places = batch["token_lengths"], batch["lengths"], jnp.arange(symbols.shape[1])

    def best_path(order: Array) -> tuple[Array, Array]:
        scores = alignment_scores(cepstra, spread(means, order), None)
        alignment = search_alignment(scores, counts, frames)
        on_path = jnp.take_along_axis(scores, alignment[..., None], axis=-1)[..., 0]
        return alignment, zero_padding(on_path, alignment >= 0).sum(1) / frames

    # The same symbols in a wrong order show what the search gains by its freedom alone.
    backwards = [
        (counts[:, None] * i // _DECOYS - places - 1) % counts[:, None] for i in range(_DECOYS)
    ]
    forwards = jnp.broadcast_to(places, symbols.shape)
    alignments, scores = jax.vmap(best_path)(jnp.stack([forwards, *backwards]))
    return to_durations(alignments[0], len(places)), scores[0] - scores[1:].mean(0)
