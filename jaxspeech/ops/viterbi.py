"""One frame of alignment search, forwards and backwards, as every back end's loop takes it.

Bit b of word w says whether the best way into a token at frame 32w + b is from the token before.
"""

import jax.numpy as jnp
from jax import Array

WORD = 32  # Frames whose decisions share one integer.


def entry_score(frame: Array) -> Array:
    """Of what comes before the first token, from which a path starts at frame 0 alone."""
    return jnp.where(frame == 0, 0, -jnp.inf)


def advance(
    best: Array, earlier: Array, score: Array, word: Array, bit: Array
) -> tuple[Array, Array]:
    """The next `best` and `word`, all `[batch, tokens]`. `earlier` is the token before's `best`."""
    moves = earlier > best
    best = jnp.where(moves, earlier, best) + score.astype(jnp.float32)
    return best, word | jnp.where(moves, 1 << jnp.int32(bit), 0)


def retreat(token: Array, moved: Array, frame: Array, lengths: Array) -> tuple[Array, Array]:
    """Each item's token at the frame before, and its token at this one or -1."""
    inside = frame < lengths
    steps_back = inside & (moved | (token == frame)) & (token > 0)
    return jnp.where(steps_back, token - 1, token), jnp.where(inside, token, -1)
