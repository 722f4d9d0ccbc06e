"""Alignment search as two Pallas TPU kernels, which keep their state on the chip between frames."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from jaxspeech.ops.backend import is_cpu
from jaxspeech.ops.viterbi import WORD, advance, entry_score, retreat

_ROWS, _LANES = 8, 128  # Of a vector register.


def search(scores: Array, last_tokens: Array, lengths: Array) -> Array:
    """`[frames, batch, tokens]` and two `[batch]` to `[batch, frames]`. A CPU interprets it."""
    frames, *batch, tokens = scores.shape
    scores = _padded(scores.reshape(frames, -1, tokens).astype(jnp.float32), WORD, _ROWS, _LANES)
    words, rows, width = len(scores) // WORD, *scores.shape[1:]
    call = functools.partial(
        pl.pallas_call,
        grid=(rows // _ROWS, words),
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "arbitrary")),
        interpret=is_cpu(),
    )
    decisions = call(
        _forward,
        jax.ShapeDtypeStruct((words, rows, width), jnp.int32),
        in_specs=[pl.BlockSpec((WORD, _ROWS, width), lambda row, word: (word, row, 0))],
        out_specs=pl.BlockSpec((None, _ROWS, width), lambda row, word: (word, row, 0)),
        scratch_shapes=[pltpu.VMEM((_ROWS, width), jnp.float32)],
    )(scores)

    def from_the_end(size: int) -> pl.BlockSpec:
        return pl.BlockSpec((None, _ROWS, size), lambda row, word: (words - 1 - word, row, 0))

    per_item = pl.BlockSpec((_ROWS, 1), lambda row, _: (row, 0))
    columns = (
        _padded(x.reshape(-1, 1).astype(jnp.int32), _ROWS, 1) for x in (last_tokens, lengths)
    )
    found = call(
        _backward,
        jax.ShapeDtypeStruct((words, rows, WORD), jnp.int32),
        in_specs=[from_the_end(width), per_item, per_item],
        out_specs=from_the_end(WORD),
        scratch_shapes=[pltpu.VMEM((_ROWS, 1), jnp.int32)],
    )(decisions, *columns)
    return found.swapaxes(0, 1).reshape(rows, -1)[: lengths.size, :frames].reshape(*batch, frames)


def _forward(scores: Any, decisions: Any, kept_best: Any) -> None:
    start, shape = pl.program_id(1) * WORD, kept_best.shape
    is_first = lax.broadcasted_iota(jnp.int32, shape, 1) == 0

    def step(bit: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        best, word = state
        earlier = jnp.where(is_first, entry_score(start + bit), pltpu.roll(best, 1, 1))
        return advance(best, earlier, scores[bit], word, bit)

    best = jnp.where(start == 0, -jnp.inf, kept_best[...])
    kept_best[...], decisions[...] = lax.fori_loop(0, WORD, step, (best, jnp.zeros(shape, "int32")))


def _backward(decisions: Any, last_tokens: Any, lengths: Any, found: Any, kept_token: Any) -> None:
    start = (pl.num_programs(1) - 1 - pl.program_id(1)) * WORD
    tokens, places = (lax.broadcasted_iota(jnp.int32, ref.shape, 1) for ref in (decisions, found))

    def step(done: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (token, row), bit = state, WORD - 1 - done
        # A TPU cannot gather across lanes, but it can reduce floats over them.
        is_set = (tokens == token) & (decisions[...] >> bit & 1 == 1)
        moved = jnp.where(is_set, 1.0, 0.0).max(1, keepdims=True) > 0
        token, own = retreat(token, moved, start + bit, lengths[...])
        return token, jnp.where(places == bit, own, row)

    token = jnp.where(pl.program_id(1) == 0, last_tokens[...], kept_token[...])
    kept_token[...], found[...] = lax.fori_loop(0, WORD, step, (token, jnp.zeros_like(places)))


def _padded(x: Array, *multiples: int) -> Array:
    return jnp.pad(x, [(0, -size % step) for size, step in zip(x.shape, multiples, strict=True)])
