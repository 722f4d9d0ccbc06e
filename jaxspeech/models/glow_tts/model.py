"""The friendly object: text or tokens in, mels out."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxspeech.buckets import stack_padded
from jaxspeech.errors import InputError, some_of
from jaxspeech.layers.staging import STAGED, stage
from jaxspeech.models import inputs
from jaxspeech.models.base import Model, Params
from jaxspeech.models.dispatch import Dispatcher
from jaxspeech.models.glow_tts import decoder, objective
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.module import GlowTTS
from jaxspeech.randomness import frame_noise, seeded_keys
from jaxspeech.text.tokenizer import Tokenizer, name_symbols

log = logging.getLogger(__name__)

DICTIONARY = "dictionary.txt"
MOST_TOKENS, MOST_FRAMES = 20_000, 100_000  # Of one item: some ten and twenty minutes.
# Where padding costs little, coarser lengths spare compilations.
_TOKEN_STEP, _FRAME_STEP = 64, 1024


@dataclasses.dataclass(frozen=True, eq=False)
class SpeechResult:
    mel: np.ndarray  # [batch, longest, bins], natural log, zero beyond each length
    lengths: np.ndarray  # [batch]: the sum of the durations, rounded down to the squeeze
    durations: np.ndarray  # [batch, tokens], in frames


class GlowModel(Model[GlowConfig]):
    @classmethod
    def init_params(cls, config: GlowConfig, key: Array) -> Params:
        frames, one = config.decoder.squeeze, jnp.ones(1, int)
        example = one[None], one, jnp.zeros((1, frames, config.mel.bins)), one * frames, one
        return dict(GlowTTS(config).init(key, *example)["params"])

    @classmethod
    def attachment_names(cls, config: GlowConfig) -> list[str]:
        return [DICTIONARY] if config.text.dictionary else []

    @property
    def module(self) -> GlowTTS:
        return GlowTTS(self.config)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.config.text, self._attached().get(DICTIONARY, ""))

    def generate(
        self,
        text: str | Sequence[str] | None = None,
        speaker: inputs.Speaker = None,
        *,
        tokens: ArrayLike | None = None,
        noise_scale: ArrayLike | None = None,
        length_scale: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        seed: ArrayLike | None = None,
        noise: ArrayLike | None = None,
    ) -> SpeechResult:
        """Samples a mel for each text, taken as one utterance. `jaxspeech.speak` reads long text.

        Args:
            text: One string, or one per item.
            speaker: A name, a 0-based row or a mix `{name: weight}`; one, or one per item.
            tokens: `[batch, tokens]` ids, blanks included, in place of `text`.
            noise_scale: How much the speech varies; one, or one per item. Defaults to the config's.
            length_scale: Above 1 is slower. Likewise.
            lengths: `[batch]`, of `tokens`. Whatever lies beyond them is ignored.
            seed: One (default 0), which gives each row other draws, or one per item.
            noise: `[batch, at least the longest result, bins]`, in place of the random draw.
        """
        config = self.config
        ids, counts = self._token_ids(text, tokens, lengths)
        batch, defaults = len(ids), config.sampling
        items = {
            "speaker": inputs.speaker_weights(speaker, config.speakers, batch),
            "seeds": inputs.seed_rows(seed, batch),
            "noise_scale": _scale("noise_scale", noise_scale, defaults.noise_scale, batch),
            "length_scale": _scale("length_scale", length_scale, defaults.length_scale, batch),
        }
        if not items["length_scale"].all():
            raise InputError("length_scale must be above 0.")

        def run(function: Any, sequences: Any, lengths: np.ndarray, multiple: int) -> Any:
            bound = functools.partial(function, config)
            return self._dispatcher.run(bound, self.params, sequences, items, lengths, multiple)

        planned = run(_plan, {"tokens": ids}, counts, _TOKEN_STEP)
        squeeze = config.decoder.squeeze
        if not (longest := planned["durations"].sum(1).max()) <= MOST_FRAMES:
            raise InputError(
                f"The speech would last {longest:.0f} frames, and the limit is {MOST_FRAMES}. "
                "Lower length_scale, or split the text."
            )
        planned["durations"] = durations = planned["durations"].astype(np.int32)
        frames = durations.sum(1, dtype=np.int32) // squeeze * squeeze
        if noise is not None:
            planned["noise"] = self._checked_noise(noise, frames)
        # No token is shorter than a frame, so the frames' bucket has room for the tokens too.
        z = run(_draw, planned, frames, _FRAME_STEP)
        mel = run(_render, {"z": z}, frames, squeeze)
        return SpeechResult(mel, frames, durations)

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(functools.partial(_stage, self.config))

    def _token_ids(self, text: Any, tokens: Any, lengths: Any) -> tuple[np.ndarray, np.ndarray]:
        if (text is None) == (tokens is None):
            raise InputError("Pass either `text` or `tokens`.")
        if text is None:
            ids, counts = inputs.token_ids("tokens", tokens, lengths, len(self.config.text.labels))
        elif lengths is not None:
            raise InputError("`lengths` goes with `tokens`. A text has its own length.")
        else:
            rows = [np.array(row, np.int32) for row in self._tokenize(text)]
            ids, counts = stack_padded(rows), np.array(list(map(len, rows)), np.int32)
        if counts.max() > MOST_TOKENS:
            raise _too_long()
        return ids, counts

    def _tokenize(self, text: Any) -> list[list[int]]:
        texts = inputs.texts(text)
        if max(map(len, texts)) > MOST_TOKENS:
            raise _too_long()
        spelt = list(map(self.tokenizer, texts))
        for each, tokens in zip(texts, spelt, strict=True):
            if not tokens.is_speakable:
                raise nothing_to_say(each, tokens.dropped)
        report_dropped([symbol for tokens in spelt for symbol in tokens.dropped])
        return [tokens.ids for tokens in spelt]

    def _checked_noise(self, noise: Any, frames: np.ndarray) -> np.ndarray:
        axes = {"batch": len(frames), "frames": None, "bins": self.config.mel.bins}
        array = inputs.float_array("noise", noise, **axes)
        if array.shape[1] < frames.max():
            raise InputError(
                f"noise has {array.shape[1]} frames, but the speech has {frames.max()}. Pass more."
            )
        return inputs.sequence("noise", array, frames, **axes)

    def facts(self) -> dict[str, str]:
        config = self.config
        text, encoder, flow = config.text, config.encoder, config.decoder
        reading = [
            f"{len(text.symbols)} symbols" if text.symbols else "symbols from the corpus",
            *(["blanks"] if text.add_blank else []),
            *(["a dictionary"] if text.dictionary else []),
            f"cleaners: {', '.join(text.cleaners) or 'none'}",
        ]
        return {
            "text": "; ".join(reading),
            "encoder": f"{encoder.layers} layers x {encoder.channels} channels",
            "decoder": f"{flow.blocks} blocks x {flow.layers} layers x {flow.channels} channels",
            "output": config.mel.describe(),
            "speakers": some_of(config.speakers),
        }


def nothing_to_say(text: str, dropped: Sequence[str]) -> InputError:
    if not text.strip():
        return InputError("The text is empty. Give some words to speak.")
    cause = f"the model has no symbol for {name_symbols(dropped)}" if dropped else "it has no words"
    return InputError(
        f"Nothing in {text!r:.60} can be spoken: {cause}. Give words in the model's language."
    )


def report_dropped(dropped: Sequence[str]) -> None:
    if dropped:
        log.warning("Dropped what the model has no symbol for: %s.", name_symbols(dropped))


def _too_long() -> InputError:
    return InputError(
        f"One item may have {MOST_TOKENS} tokens at most. Use jaxspeech.speak, which splits long "
        "text at sentence ends."
    )


def _scale(name: str, value: Any, default: float, batch: int) -> np.ndarray:
    scale = inputs.per_item(name, default if value is None else value, batch)
    if scale.min() < 0:
        raise InputError(f"{name} must not be negative.")
    return scale


def _stage(config: GlowConfig, params: Params) -> tuple[Any, list[Any]]:
    text = {name: part for name, part in params.items() if name != "decoder"}
    variables = {"params": text, STAGED: _stage_text(config, text)}
    return variables, decoder.stage_blocks(config, params["decoder"])


@functools.partial(jax.jit, static_argnums=0)
def _stage_text(config: GlowConfig, params: Params) -> Any:
    one = jnp.ones(1, int)
    return stage(GlowTTS(config), params, one[None], one, one, method="encode")


@functools.partial(jax.jit, static_argnums=0)
def _plan(config: GlowConfig, weights: Any, batch: dict[str, Array]) -> dict[str, Array]:
    prior, durations = (
        GlowTTS(config)
        .bind(weights[0])
        .plan(batch["tokens"], batch["lengths"], batch["speaker"], batch["length_scale"])
    )
    return {"mean": prior.mean, "log_std": prior.log_std, "durations": durations}


@functools.partial(jax.jit, static_argnums=0)
def _draw(_config: GlowConfig, _weights: Any, batch: dict[str, Array]) -> Array:
    noise = batch.get("noise")
    if noise is None:
        noise = frame_noise(seeded_keys(batch["seeds"]), batch["mean"].shape)
    return objective.sample_prior(
        batch["mean"], batch["log_std"], batch["durations"], noise, batch["noise_scale"]
    )


def _render(config: GlowConfig, weights: Any, batch: dict[str, Array]) -> Array:
    variables, blocks = weights
    voice = _voice(config, variables, batch["speaker"])
    return decoder.invert(config, blocks, batch["z"], batch["lengths"], voice)


@functools.partial(jax.jit, static_argnums=0)
def _voice(config: GlowConfig, variables: Any, speaker: Array) -> Array | None:
    return GlowTTS(config).bind(variables).voice(speaker)
