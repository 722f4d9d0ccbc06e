"""The friendly object: text or tokens in, sound out."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxspeech.errors import some_of
from jaxspeech.layers.staging import STAGED, stage
from jaxspeech.models import inputs, utterances
from jaxspeech.models.base import Params
from jaxspeech.models.dispatch import Dispatcher
from jaxspeech.models.hifigan.chunks import Chunked
from jaxspeech.models.results import SpokenResult
from jaxspeech.models.speaking import Reader, TextModel
from jaxspeech.models.vits.config import VitsConfig
from jaxspeech.models.vits.module import Vits
from jaxspeech.programs import program
from jaxspeech.randomness import fold_each, frame_noise, seeded_keys
from jaxspeech.text.phonemes import Phonemizer

_DURATION_DRAW = 2**31 - 1  # Beyond any frame's number, which the prior's draws fold in.


class VitsModel(TextModel[VitsConfig]):
    @classmethod
    def init_params(cls, config: VitsConfig, key: Array) -> Params:
        return dict(Vits(config).init(key, method="touch_all_params")["params"])

    @property
    def module(self) -> Vits:
        return Vits(self.config)

    @property
    def speakers(self) -> tuple[str, ...]:
        return self.config.speakers

    @property
    def sample_rate(self) -> int:
        return self.config.generator.mel.sample_rate

    @functools.cached_property
    def tokenizer(self) -> Phonemizer:
        return Phonemizer(self.config.text)

    def generate(
        self,
        text: str | list[str] | None = None,
        speaker: inputs.Speaker = None,
        *,
        tokens: ArrayLike | None = None,
        noise_scale: ArrayLike | None = None,
        length_scale: ArrayLike | None = None,
        noise_w: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        seed: ArrayLike | None = None,
        noise: ArrayLike | None = None,
    ) -> SpokenResult:
        """Says each text as one utterance. The arguments are those of Glow-TTS, and one more.

        Args:
            noise_w: How much the durations vary; one, or one per item.
        """
        config, spec = self.config, self.config.generator.mel
        ids, counts = utterances.token_ids(self.tokenizer, config.tokens, text, tokens, lengths)
        items = utterances.items(config, len(ids), speaker, length_scale, noise_scale, seed)
        items["noise_w"] = inputs.scale("noise_w", noise_w, config.sampling.noise_w, len(ids))
        planned = self._run(_plan, {"tokens": ids}, items, counts)
        planned["durations"] = durations = utterances.whole_durations(planned["durations"])
        frames = durations.sum(1, dtype=np.int32)
        z = utterances.draw(planned, items, frames, noise)
        sequences = {"mel": self._run(_to_latent, {"z": z}, items, frames)}
        if config.speaker_width:
            voices = items["speaker"] @ np.asarray(self.params["speakers"])
            sequences["voice"] = np.broadcast_to(voices[:, None], (*z.shape[:2], voices.shape[1]))
        audio = self._generator.run(self.params["generator"], sequences, frames)
        return SpokenResult(audio, frames * spec.hop, spec.sample_rate, durations)

    def reader(
        self,
        speaker: inputs.Speaker = None,
        noise_scale: float | None = None,
        length_scale: float | None = None,
        noise_w: float | None = None,
    ) -> Reader:
        scales: Any = {"noise_scale": noise_scale, "length_scale": length_scale, "noise_w": noise_w}

        def read(tokens: np.ndarray, counts: np.ndarray, seeds: np.ndarray) -> Any:
            result = self.generate(
                None, speaker, tokens=tokens, lengths=counts, seed=seeds, **scales
            )
            return result.audio, result.lengths

        return Reader(self.tokenizer, None, read)

    def _run(self, function: Any, *batch: Any) -> Any:
        return self._dispatcher.run(functools.partial(function, self.config), self.params, *batch)

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(functools.partial(_with_staged, self.config))

    @functools.cached_property
    def _generator(self) -> Chunked:
        return Chunked(dataclasses.replace(self.config.generator, precision=self.config.precision))

    def facts(self) -> dict[str, str]:
        config, voice = self.config, self.config.text.espeak_voice
        return {
            "input": f"eSpeak's phonemes for {voice}" if voice else "letters",
            "output": f"sound at {self.sample_rate} Hz",
            "speakers": some_of(config.speakers),
        }


def _with_staged(config: VitsConfig, params: Params) -> dict[str, Any]:
    return {"params": params, STAGED: _stage(config, params)}


@program(0)
def _stage(config: VitsConfig, params: Params) -> Any:
    staged = stage(Vits(config), params, method="touch_all_params")
    return {name: part for name, part in staged.items() if name != "generator"}


@program(0)
def _plan(config: VitsConfig, variables: Any, batch: dict[str, Array]) -> dict[str, Array]:
    tokens, keys = (
        batch["tokens"],
        fold_each(seeded_keys(batch["seeds"]), _DURATION_DRAW),
    )
    noise = frame_noise(keys, (*tokens.shape, 2)) * batch["noise_w"][:, None, None]
    given = tokens, batch["lengths"], noise, batch["speaker"], batch["length_scale"]
    mean, log_std, durations = Vits(config).bind(variables).plan(*given)
    return {"mean": mean, "log_std": log_std, "durations": durations}


@program(0)
def _to_latent(config: VitsConfig, variables: Any, batch: dict[str, Array]) -> Array:
    return Vits(config).bind(variables).to_latent(batch["z"], batch["lengths"], batch["speaker"])
