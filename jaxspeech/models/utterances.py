"""What models that give each token a duration check and draw alike."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxspeech.buckets import stack_padded
from jaxspeech.errors import InputError
from jaxspeech.models import inputs
from jaxspeech.models.glow_tts.objective import sample_prior
from jaxspeech.models.speaking import nothing_to_say, report_dropped
from jaxspeech.randomness import frame_noise, seeded_keys
from jaxspeech.text.tokenizer import Tokens

MOST_TOKENS, MOST_FRAMES = 20_000, 100_000  # Of one item: some ten and twenty minutes.
# Where padding costs little, coarser lengths spare compilations.
TOKEN_STEP, FRAME_STEP = 64, 1024


def token_ids(
    tokenizer: Callable[[str], Tokens], known: int, text: Any, tokens: Any, lengths: Any
) -> tuple[np.ndarray, np.ndarray]:
    """`generate`'s text or tokens as `[batch, tokens]` ids below `known`, and their lengths."""
    if (text is None) == (tokens is None):
        raise InputError("Pass either `text` or `tokens`.")
    if text is None:
        ids, counts = inputs.token_ids("tokens", tokens, lengths, known)
    elif lengths is not None:
        raise InputError("`lengths` goes with `tokens`. A text has its own length.")
    else:
        rows = [np.array(row, np.int32) for row in _tokenize(tokenizer, inputs.texts(text))]
        ids, counts = stack_padded(rows), np.array(list(map(len, rows)), np.int32)
    if counts.max() > MOST_TOKENS:
        raise _too_long()
    return ids, counts


def _tokenize(tokenizer: Callable[[str], Tokens], texts: list[str]) -> list[list[int]]:
    if max(map(len, texts)) > MOST_TOKENS:
        raise _too_long()
    spelt = list(map(tokenizer, texts))
    for each, tokens in zip(texts, spelt, strict=True):
        if not tokens.is_speakable:
            raise nothing_to_say(each, tokens.dropped)
    report_dropped([symbol for tokens in spelt for symbol in tokens.dropped])
    return [tokens.ids for tokens in spelt]


def _too_long() -> InputError:
    return InputError(
        f"One item may have {MOST_TOKENS} tokens at most. Use jaxspeech.speak, which splits long "
        "text at sentence ends."
    )


def items(
    config: Any,
    batch: int,
    speaker: Any,
    length_scale: Any,
    noise_scale: Any = None,
    seed: Any = None,
) -> dict[str, np.ndarray]:
    """The arguments that each item has one of, with the defaults of `config.sampling`."""
    defaults = config.sampling
    checked = {
        "speaker": inputs.speaker_weights(speaker, config.speakers, batch),
        "seeds": inputs.seed_rows(seed, batch),
        "noise_scale": inputs.scale("noise_scale", noise_scale, defaults.noise_scale, batch),
        "length_scale": inputs.scale("length_scale", length_scale, defaults.length_scale, batch),
    }
    if not checked["length_scale"].all():
        raise InputError("length_scale must be above 0.")
    return checked


def whole_durations(durations: np.ndarray) -> np.ndarray:
    if not (longest := durations.sum(1).max()) <= MOST_FRAMES:
        raise InputError(
            f"The speech would last {longest:.0f} frames, and the limit is {MOST_FRAMES}. "
            "Lower length_scale, or split the text."
        )
    return durations.astype(np.int32)


def checked_noise(noise: Any, frames: np.ndarray, bins: int) -> np.ndarray:
    axes = {"batch": len(frames), "frames": None, "bins": bins}
    array = inputs.float_array("noise", noise, **axes)
    if array.shape[1] < frames.max():
        raise InputError(
            f"noise has {array.shape[1]} frames, but the speech has {frames.max()}. Pass more."
        )
    return inputs.sequence("noise", array, frames, **axes)


@functools.partial(jax.jit, static_argnums=0)
def draw(_config: Any, _weights: Any, batch: dict[str, Array]) -> Array:
    """The prior's `[batch, frames, channels]`, as a `Dispatcher` calls it."""
    noise = batch.get("noise")
    if noise is None:
        noise = frame_noise(seeded_keys(batch["seeds"]), batch["mean"].shape)
    return sample_prior(
        batch["mean"], batch["log_std"], batch["durations"], noise, batch["noise_scale"]
    )
