"""The friendly object: text or tokens in, mels out."""

import dataclasses
import functools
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
from jaxspeech.models.base import Params
from jaxspeech.models.dispatch import Dispatcher
from jaxspeech.models.glow_tts import decoder, objective
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.module import GlowTTS
from jaxspeech.models.speaking import Reader, TextModel, nothing_to_say, report_dropped
from jaxspeech.randomness import frame_noise, seeded_keys
from jaxspeech.text.tokenizer import Tokenizer

DICTIONARY = "dictionary.txt"
MOST_TOKENS, MOST_FRAMES = 20_000, 100_000  # Of one item: some ten and twenty minutes.
# Where padding costs little, coarser lengths spare compilations.
_TOKEN_STEP, _FRAME_STEP = 64, 1024

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class SpeechResult:
    mel: np.ndarray  # [batch, longest, bins], natural log, zero beyond each length
    lengths: np.ndarray  # [batch]: the sum of the durations, rounded down to the squeeze
    durations: np.ndarray  # [batch, tokens], in frames


class GlowModel(TextModel[GlowConfig]):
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
        self.check_whole()
        return Tokenizer(self.config.text, self.attachments.get(DICTIONARY, ""))

    @property
    def speakers(self) -> tuple[str, ...]:
        return self.config.speakers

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
        ids, counts = self._token_ids(text, tokens, lengths)
        squeeze = self.config.decoder.squeeze
        items = self._items(len(ids), speaker, length_scale, noise_scale, seed)
        planned = self._planned(ids, counts, items)
        durations = planned["durations"]
        frames = durations.sum(1, dtype=np.int32) // squeeze * squeeze
        if noise is not None:
            planned["noise"] = self._checked_noise(noise, frames)
        # No token is shorter than a frame, so the frames' bucket has room for the tokens too.
        z = self._run(_draw, planned, items, frames, _FRAME_STEP)
        mel = self._run(_render, {"z": z}, items, frames, squeeze)
        return SpeechResult(mel, frames, durations)

    def durations(
        self,
        tokens: ArrayLike,
        lengths: ArrayLike | None = None,
        speaker: inputs.Speaker = None,
        length_scale: ArrayLike | None = None,
    ) -> np.ndarray:
        """Frames per token, `[batch, tokens]`, to the nearest, where `generate` rounds up."""
        ids, counts = self._token_ids(None, tokens, lengths)
        items = self._items(len(ids), speaker, length_scale)
        return self._planned(ids, counts, items, round_up=False)["durations"]

    def reader(
        self,
        speaker: inputs.Speaker = None,
        noise_scale: float | None = None,
        length_scale: float | None = None,
    ) -> Reader:
        generate = functools.partial(
            self.generate, speaker=speaker, noise_scale=noise_scale, length_scale=length_scale
        )

        def read(tokens: np.ndarray, counts: np.ndarray, seeds: np.ndarray) -> Any:
            result = generate(tokens=tokens, lengths=counts, seed=seeds)
            return result.mel, result.lengths

        return Reader(self.tokenizer, self.config.mel, read)

    def _items(
        self, batch: int, speaker: Any, length_scale: Any, noise_scale: Any = None, seed: Any = None
    ) -> Arrays:
        defaults = self.config.sampling
        items = {
            "speaker": inputs.speaker_weights(speaker, self.speakers, batch),
            "seeds": inputs.seed_rows(seed, batch),
            "noise_scale": inputs.scale("noise_scale", noise_scale, defaults.noise_scale, batch),
            "length_scale": inputs.scale(
                "length_scale", length_scale, defaults.length_scale, batch
            ),
        }
        if not items["length_scale"].all():
            raise InputError("length_scale must be above 0.")
        return items

    def _planned(
        self, ids: np.ndarray, counts: np.ndarray, items: Arrays, round_up: bool = True
    ) -> Arrays:
        plan = functools.partial(_plan, round_up=round_up)
        planned = self._run(plan, {"tokens": ids}, items, counts, _TOKEN_STEP)
        if not (longest := planned["durations"].sum(1).max()) <= MOST_FRAMES:
            raise InputError(
                f"The speech would last {longest:.0f} frames, and the limit is {MOST_FRAMES}. "
                "Lower length_scale, or split the text."
            )
        return planned | {"durations": planned["durations"].astype(np.int32)}

    def _run(self, function: Any, *batch: Any) -> Any:
        return self._dispatcher.run(functools.partial(function, self.config), self.params, *batch)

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


def _too_long() -> InputError:
    return InputError(
        f"One item may have {MOST_TOKENS} tokens at most. Use jaxspeech.speak, which splits long "
        "text at sentence ends."
    )


def _stage(config: GlowConfig, params: Params) -> tuple[Any, list[Any]]:
    text = {name: part for name, part in params.items() if name != "decoder"}
    variables = {"params": text, STAGED: _stage_text(config, text)}
    return variables, decoder.stage_blocks(config, params["decoder"])


@functools.partial(jax.jit, static_argnums=0)
def _stage_text(config: GlowConfig, params: Params) -> Any:
    one = jnp.ones(1, int)
    return stage(GlowTTS(config), params, one[None], one, one, method="encode")


@functools.partial(jax.jit, static_argnums=(0, 3))
def _plan(
    config: GlowConfig, weights: Any, batch: dict[str, Array], round_up: bool
) -> dict[str, Array]:
    prior, durations = (
        GlowTTS(config)
        .bind(weights[0])
        .plan(batch["tokens"], batch["lengths"], batch["speaker"], batch["length_scale"], round_up)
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
