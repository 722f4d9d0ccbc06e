"""Monotonic alignment search (Kim et al. 2020, arXiv:2005.11129, algorithm 1).

An alignment is held as each frame's token, `[batch, frames]`, with -1 for a frame that has none.
The dense 0/1 path `[batch, tokens, frames]` is only a view of that.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxspeech.errors import InputError
from jaxspeech.ops.backend import pallas_kernels, platform
from jaxspeech.ops.viterbi import WORD, advance, entry_score, retreat


@functools.partial(jax.jit, static_argnames="frame_axis")
def search_alignment(
    scores: Array, token_lengths: Array, frame_lengths: Array, frame_axis: int = -2
) -> Array:
    """Each frame's token on the monotonic path with the highest sum of scores.

    Takes `[batch]` lengths and `[batch, frames, tokens]` scores, whose padding may hold anything.
    With a `frame_axis` of -1 they are `[batch, tokens, frames]`, which is slower. On a tie the
    later token keeps the frame. An item with fewer frames than tokens has no path, so all its
    frames get -1.
    """
    scores, last = lax.stop_gradient(scores), token_lengths.astype(jnp.int32) - 1
    frame_lengths = jnp.where(frame_lengths < token_lengths, 0, frame_lengths)
    if pallas_kernels.value and platform() in ("tpu", "cpu"):
        from jaxspeech.ops.alignment_tpu import search  # Pallas is slow to import.

        return search(jnp.moveaxis(scores, frame_axis, 0), last, frame_lengths)
    decisions = _decide(scores, frame_axis)

    def step_back(token: Array, frame: Array) -> tuple[Array, Array]:
        word, bit = jnp.divmod(frame, WORD)
        own = jnp.take_along_axis(decisions[word], token[..., None], axis=-1, mode="clip")[..., 0]
        return retreat(token, own >> bit & 1 == 1, frame, frame_lengths)

    frames = jnp.arange(scores.shape[frame_axis], dtype=jnp.int32)
    return jnp.moveaxis(lax.scan(step_back, last, frames, reverse=True)[1], 0, -1)


def _decide(scores: Array, frame_axis: int) -> Array:
    """Viterbi's forward pass, to `[words, batch, tokens]`."""

    def fill_word(best: Array, start: Array | int, frames: int = WORD) -> tuple[Array, Array]:
        rows, first = scores, start
        if frame_axis == -1:  # One word's frames at a time, so that they stay in the cache.
            rows, first = lax.dynamic_slice_in_dim(scores, start, frames, -1).swapaxes(-1, -2), 0

        def step(bit: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            best, word = state
            entry = jnp.full_like(best[..., :1], entry_score(start + bit))
            earlier = jnp.concatenate([entry, best[..., :-1]], axis=-1)
            score = lax.dynamic_index_in_dim(rows, first + bit, -2, keepdims=False)
            return advance(best, earlier, score, word, bit)

        return lax.fori_loop(0, frames, step, (best, jnp.zeros_like(best, jnp.int32)))

    best = jnp.full_like(lax.index_in_dim(scores, 0, frame_axis, False), -jnp.inf, jnp.float32)
    whole, rest = divmod(scores.shape[frame_axis], WORD)
    words = []
    if whole:
        best, filled = lax.scan(fill_word, best, WORD * jnp.arange(whole))
        words.append(filled)
    if rest:
        words.append(fill_word(best, whole * WORD, rest)[1][None])
    return jnp.concatenate(words)


def to_durations(alignment: Array, tokens: int) -> Array:
    """`[batch, frames]` to how many frames each token has, `[batch, tokens]`."""
    count = functools.partial(jnp.bincount, length=tokens + 1)
    return jax.vmap(count)(alignment + 1)[:, 1:]


def from_durations(durations: Array, frames: int) -> Array:
    """`[batch, tokens]` to each frame's token, `[batch, frames]`."""
    ends, frame = jnp.cumsum(durations, axis=-1), jnp.arange(frames)
    search = functools.partial(jnp.searchsorted, v=frame, side="right")
    tokens = jnp.vectorize(search, signature="(t)->(f)")(ends)
    return jnp.where(frame < ends[..., -1:], tokens, -1)


def spread(per_token: Array, alignment: Array) -> Array:
    """`[batch, tokens, channels]` to `[batch, frames, channels]`, zero where there is no token."""
    gathered = jnp.take_along_axis(per_token, alignment[..., None], axis=1, mode="clip")
    return jnp.where(alignment[..., None] >= 0, gathered, 0)


@jax.jit
def maximum_path(value: Array, mask: Array) -> Array:
    """The best monotonic path through `[batch, tokens, frames]` scores, as float32 zeros and ones.

    `mask` is non-zero on each item's tokens and frames. See `search_alignment`.
    """
    if value.ndim < 2 or value.shape != mask.shape or 0 in value.shape[-2:]:
        raise InputError(
            f"value and mask must both be [batch, tokens, frames], "
            f"not {list(value.shape)} and {list(mask.shape)}."
        )
    lengths = jnp.count_nonzero(mask[..., 0], -1), jnp.count_nonzero(mask[..., 0, :], -1)
    return _dense(search_alignment(value, *lengths, frame_axis=-1), value.shape[-2])


@jax.jit
def generate_path(durations: Array, mask: Array) -> Array:
    """The float32 path that `[batch, tokens]` durations make, within `[batch, tokens, frames]`."""
    if mask.ndim < 2 or durations.shape != mask.shape[:-1]:
        raise InputError(
            f"durations must be [batch, tokens] and mask [batch, tokens, frames], "
            f"not {list(durations.shape)} and {list(mask.shape)}."
        )
    # Half-precision sums stop counting at a few hundred frames.
    alignment = from_durations(durations.astype(jnp.float32), mask.shape[-1])
    return jnp.where(mask, _dense(alignment, mask.shape[-2]), 0)


def _dense(alignment: Array, tokens: int) -> Array:
    return (alignment[..., None, :] == jnp.arange(tokens)[:, None]).astype(jnp.float32)
