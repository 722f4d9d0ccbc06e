"""The friendly object: text or tokens in, mels out."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxspeech.errors import some_of
from jaxspeech.layers.staging import STAGED, stage
from jaxspeech.models import inputs, utterances
from jaxspeech.models.base import Params
from jaxspeech.models.dispatch import Dispatcher
from jaxspeech.models.glow_tts import decoder
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.module import GlowTTS
from jaxspeech.models.results import SpeechResult
from jaxspeech.models.speaking import Reader, TextModel
from jaxspeech.programs import program
from jaxspeech.text.tokenizer import Tokenizer

DICTIONARY = "dictionary.txt"
Arrays = dict[str, np.ndarray]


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
        items = utterances.items(self.config, len(ids), speaker, length_scale, noise_scale, seed)
        planned = self._planned(ids, counts, items)
        durations = planned["durations"]
        frames = durations.sum(1, dtype=np.int32) // squeeze * squeeze
        z = utterances.draw(planned, items, frames, noise)
        mel = self._run(_render, {"z": z}, items, frames, squeeze)
        words = [] if text is None else [self.tokenizer(each).words for each in inputs.texts(text)]
        return SpeechResult(mel, frames, durations, spec=self.config.mel, words=words)

    def durations(
        self,
        tokens: ArrayLike,
        lengths: ArrayLike | None = None,
        speaker: inputs.Speaker = None,
        length_scale: ArrayLike | None = None,
    ) -> np.ndarray:
        """Frames per token, `[batch, tokens]`, to the nearest, where `generate` rounds up."""
        ids, counts = self._token_ids(None, tokens, lengths)
        items = utterances.items(self.config, len(ids), speaker, length_scale)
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

    def _planned(
        self, ids: np.ndarray, counts: np.ndarray, items: Arrays, round_up: bool = True
    ) -> Arrays:
        def plan(*arguments: Any) -> Any:
            return _plan(*arguments, round_up)

        planned = self._run(plan, {"tokens": ids}, items, counts)
        return planned | {"durations": utterances.whole_durations(planned["durations"])}

    def _run(self, function: Any, *batch: Any) -> Any:
        return self._dispatcher.run(functools.partial(function, self.config), self.params, *batch)

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(functools.partial(_stage, self.config))

    def _token_ids(self, text: Any, tokens: Any, lengths: Any) -> tuple[np.ndarray, np.ndarray]:
        known = len(self.config.text.labels)
        return utterances.token_ids(self.tokenizer, known, text, tokens, lengths)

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


def _stage(config: GlowConfig, params: Params) -> tuple[Any, list[Any]]:
    text = {name: part for name, part in params.items() if name != "decoder"}
    variables = {"params": text, STAGED: _stage_text(config, text)}
    return variables, decoder.stage_blocks(config, params["decoder"])


@program(0)
def _stage_text(config: GlowConfig, params: Params) -> Any:
    one = jnp.ones(1, int)
    return stage(GlowTTS(config), params, one[None], one, one, method="encode")


@program(0, 3)
def _plan(
    config: GlowConfig, weights: Any, batch: dict[str, Array], round_up: bool
) -> dict[str, Array]:
    prior, durations = (
        GlowTTS(config)
        .bind(weights[0])
        .plan(batch["tokens"], batch["lengths"], batch["speaker"], batch["length_scale"], round_up)
    )
    return {"mean": prior.mean, "log_std": prior.log_std, "durations": durations}


def _render(config: GlowConfig, weights: Any, batch: dict[str, Array]) -> Array:
    variables, blocks = weights
    voice = _voice(config, variables, batch["speaker"])
    return decoder.invert(config, blocks, batch["z"], batch["lengths"], voice)


@program(0)
def _voice(config: GlowConfig, variables: Any, speaker: Array) -> Array | None:
    return GlowTTS(config).bind(variables).voice(speaker)
