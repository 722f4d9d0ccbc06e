"""What models that give each token a duration check and draw alike."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxspeech.buckets import stack_padded
from jaxspeech.errors import InputError
from jaxspeech.models import inputs
from jaxspeech.models.speaking import nothing_to_say, report_dropped
from jaxspeech.programs import program
from jaxspeech.randomness import frame_noise, seeded_keys
from jaxspeech.text.tokenizer import Tokens

Arrays = dict[str, np.ndarray]

MOST_TOKENS, MOST_FRAMES = 20_000, 100_000  # Of one item: some ten and twenty minutes.
_NOISE_BLOCK = 256  # Frames that one call draws, so that no length compiles it again.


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


def _checked_noise(noise: Any, frames: np.ndarray, bins: int) -> np.ndarray:
    axes = {"batch": len(frames), "frames": None, "bins": bins}
    array = inputs.float_array("noise", noise, **axes)
    if array.shape[1] < frames.max():
        raise InputError(
            f"noise has {array.shape[1]} frames, but the speech has {frames.max()}. Pass more."
        )
    return inputs.sequence("noise", array, frames, **axes)


def draw(planned: Arrays, items: Arrays, frames: np.ndarray, noise: Any = None) -> np.ndarray:
    """The prior's `[batch, longest, channels]`, from its `mean`, `log_std` and `durations`."""
    mean, longest = planned["mean"], int(frames.max())
    if noise is None:
        starts = range(0, longest, _NOISE_BLOCK)
        blocks = [_noise_block(mean.shape[2], items["seeds"], first) for first in starts]
        noise = np.concatenate(jax.device_get(blocks), axis=1)
    else:
        noise = _checked_noise(noise, frames, mean.shape[2])
    spread = np.exp(planned["log_std"]) * items["noise_scale"][:, None, None]
    mean, spread = (
        stack_padded(list(map(np.repeat, each, planned["durations"], [0] * len(each))), longest)
        for each in (mean, spread)
    )
    return mean + spread * noise[:, :longest]


@program(0)
def _noise_block(channels: int, seeds: Array, first: int) -> Array:
    return frame_noise(seeded_keys(seeds), (len(seeds), _NOISE_BLOCK, channels), first)
