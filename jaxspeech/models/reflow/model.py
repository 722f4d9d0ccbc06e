"""The friendly object: checks arguments on the host, then runs one compiled sampler."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxspeech.buckets import stack_padded
from jaxspeech.errors import InputError
from jaxspeech.models import inputs
from jaxspeech.models.base import Params
from jaxspeech.models.denoising.objective import Run, for_dispatch, from_dispatch, start_noise
from jaxspeech.models.dispatch import Dispatcher
from jaxspeech.models.reflow.config import ReflowConfig
from jaxspeech.models.reflow.module import RectifiedFlow
from jaxspeech.models.reflow.speech import DURATIONS, Prompt, Speech
from jaxspeech.models.results import LatentResult, MelResult
from jaxspeech.models.speaking import Reader, TextModel
from jaxspeech.ops.masks import sequence_mask
from jaxspeech.programs import program
from jaxspeech.randomness import seeded_keys

MOST_POSITIONS = 32_768  # Of one item or prompt: attention takes time with the square of it.
_PROMPT_STEP = 128  # Padding a prompt costs little, and coarser lengths spare compilations.


class ReflowModel(TextModel[ReflowConfig]):
    @classmethod
    def init_params(cls, config: ReflowConfig, key: Array) -> Params:
        return dict(RectifiedFlow(config).init(key, method="touch_all_params")["params"])

    @classmethod
    def companion_names(cls, config: ReflowConfig) -> list[str]:
        return [DURATIONS] if config.speech else []

    @property
    def module(self) -> RectifiedFlow:
        return RectifiedFlow(self.config)

    @property
    def speech(self) -> Speech:
        """What lies between text or sound and this model's phones and latents."""
        if self.config.speech is None:
            raise InputError(
                "This model makes latents, not speech. Call its `generate` from Python, "
                "or train the reflow-small recipe."
            )
        self.check_whole()
        return Speech(self.config.speech, self.companions[DURATIONS])

    def generate(
        self,
        phones: ArrayLike | None = None,
        bert: ArrayLike | None = None,
        prompt: ArrayLike | None = None,
        steps: int | None = None,
        guidance: ArrayLike | None = None,
        sampler: str | None = None,
        *,
        latent: ArrayLike | None = None,
        sigma_max: float = 1.0,
        noise_scale: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        prompt_lengths: ArrayLike | None = None,
        seed: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        trajectory: bool = False,
    ) -> LatentResult:
        """Samples a batch of latents, with one position for each phone.

        Args:
            phones: `[batch, time]` ids.
            bert: `[batch, time, bert_width]`. Without it, zeros.
            prompt: `[batch or 1, any length, latent_width]`, a latent whose style is followed.
            steps: Of the solver. This and the next two default to the config's.
            guidance: 1 is none, and more follows the condition more closely; one, or one per item.
            sampler: For a flow, `euler`, `midpoint` or `rk4`.
            latent: `[batch, time, latent_width]` to start from, with `sigma_max`.
            sigma_max: How far `latent` is noised, where 1 is pure noise.
            noise_scale: Scales the noise at the start; one, or one per item.
            lengths: `[batch]` in phones. Whatever lies beyond them is ignored.
            prompt_lengths: Likewise, of the prompts.
            seed: One (default 0), which gives each row other draws, or one per item.
            noise: `[batch, time, latent_width]`, in place of the first random draw.
            trajectory: Also gives the state before each call of the network, and the last.
        """
        config, defaults = self.config, self.config.sampling
        run = config.plan_run(sampler, steps, depth=_depth(sigma_max, latent is not None))
        run = dataclasses.replace(run, trajectory=bool(trajectory))
        ids, counts = inputs.token_ids("phones", phones, lengths, config.phones)
        _check_size("phones", counts)
        batch, time = ids.shape
        checked = functools.partial(inputs.sequence, lengths=counts, batch=batch, time=time)

        sequences = {"phones": ids}
        if bert is not None:
            sequences["bert"] = checked("bert", aligned_bert(config, bert, ids.shape), width=None)
        for name, array in (("latent", latent), ("noise", noise)):
            if array is not None:
                sequences[name] = checked(name, array, channels=config.latent_width)
        items = {
            "seeds": inputs.seed_rows(seed, batch),
            "noise_scale": inputs.scale("noise_scale", noise_scale, defaults.noise_scale, batch),
        }
        scale = inputs.scale("guidance", guidance, defaults.guidance, batch)
        if config.condition_dropout:
            items["beyond_plain"] = scale - 1  # So that the rows which fill devices are unguided.
        elif (scale != 1).any():
            raise InputError(
                "This model has no unconditional branch, since it was trained without "
                "condition dropout, so it cannot be guided. Leave `guidance` out."
            )
        items["style"] = self._style(prompt, prompt_lengths, batch)

        function = functools.partial(_sample, config, run)
        states = self._dispatcher.run(function, self.params, sequences, items, counts)
        latents, path = from_dispatch(states, run)
        heard = None
        if config.speech and config.mel:
            mels = stack_padded(
                [self.speech.to_mel(x[:n]) for x, n in zip(latents, counts, strict=True)]
            )
            heard = MelResult(mels, counts, spec=config.mel)
        return LatentResult(latents, counts, trajectory=path, as_mel=heard)

    def reader(
        self,
        prompt: Prompt | None = None,
        speaker: inputs.Speaker = None,
        length_scale: float | None = None,
        noise_scale: float | None = None,
        steps: int | None = None,
        guidance: float | None = None,
        sampler: str | None = None,
    ) -> Reader:
        speech = self.speech
        voice = speech.prompt(prompt)

        def read(tokens: np.ndarray, counts: np.ndarray, seeds: np.ndarray) -> Any:
            phones, frames = speech.phones(tokens, counts, speaker, length_scale)
            given = phones, None, voice, steps, guidance, sampler
            result = self.generate(*given, noise_scale=noise_scale, lengths=frames, seed=seeds)
            return speech.to_mel(result.latent), frames

        return Reader(speech.glow.tokenizer, speech.mel, read)

    @property
    def speakers(self) -> tuple[str, ...]:
        return self.speech.glow.speakers

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(functools.partial(_with_staged, self.config))

    def _style(self, prompt: Any, lengths: Any, batch: int) -> np.ndarray:
        """`[batch, condition_width]`."""
        width = self.config.latent_width
        if 0 in getattr(prompt, "shape", ()) or (isinstance(prompt, list) and not prompt):
            raise InputError(
                f"The prompt is empty. Pass a latent of at least one position: [1, time, {width}]."
            )
        array = inputs.float_array("prompt", prompt, batch=None, time=None, channels=width)
        if len(array) not in (1, batch):
            raise InputError(
                f"There are {len(array)} prompts for {batch} items. Pass 1 or {batch}."
            )
        counts = inputs.item_lengths(lengths, len(array), array.shape[1], "prompt_lengths")
        _check_size("The prompt", counts)
        array = inputs.sequence("prompt", array, counts, batch=None, time=None, channels=None)
        # The same rows as the sampler has, so that both use the weights on the same devices.
        prompts = {"prompt": np.broadcast_to(array, (batch, *array.shape[1:]))}
        function, counts = functools.partial(_encode_style, self.config), np.resize(counts, batch)
        return self._dispatcher.run(function, self.params, prompts, {}, counts, _PROMPT_STEP)[:, 0]

    def facts(self) -> dict[str, str]:
        config = self.config
        bert = f", BERT features {config.bert_width} wide" if config.bert_width else ""
        guidance = f"{config.sampling.guidance:g}" if config.condition_dropout else "not possible"
        facts = {
            "input": f"{config.phones} phones{bert}",
            "output": f"{config.latent_width} channels",
        }
        if config.speech:
            facts["input"] = "text, with durations from a Glow-TTS model"
            facts["output"] = config.mel.describe() if config.mel else "that model's kind of mel"
        return config.facts() | {"guidance": guidance} | facts


def aligned_bert(config: ReflowConfig, bert: Any, phones_shape: tuple[int, ...]) -> np.ndarray:
    """BERT features as `[batch, time, bert_width]`, for `[batch, time]` phones."""
    if not config.bert_width:
        raise InputError("This model takes no BERT features, as its bert_width is not set.")
    batch, time = phones_shape
    array = inputs.float_array("bert", bert, batch=batch, time=None, width=config.bert_width)
    if array.shape[1] != time:
        raise InputError(
            f"phones and bert differ in length: {time} and {array.shape[1]}. "
            "Repeat each character's BERT vector once for each of its phones."
        )
    return array


def _depth(sigma_max: Any, has_start: bool) -> float:
    if not 0 < (depth := float(inputs.per_item("sigma_max", sigma_max, 1)[0])) <= 1:
        raise InputError(f"sigma_max must be above 0 and at most 1, not {sigma_max}.")
    if depth < 1 and not has_start:
        raise InputError("A sigma_max below 1 needs a `latent` to start from.")
    return depth


def _check_size(name: str, lengths: np.ndarray) -> None:
    if lengths.max() > MOST_POSITIONS:
        raise InputError(
            f"{name} has {lengths.max()} positions, and the limit is {MOST_POSITIONS}. Shorten it."
        )


def _with_staged(config: ReflowConfig, params: Params) -> tuple[Params, Any]:
    return params, _stage(config, params)


@program(0)
def _stage(config: ReflowConfig, params: Params) -> Any:
    return RectifiedFlow(config).bind({"params": params}).network.stage()


@program(0)
def _encode_style(config: ReflowConfig, weights: Any, batch: dict[str, Array]) -> Array:
    mask = sequence_mask(batch["lengths"], batch["prompt"].shape[1])
    return RectifiedFlow(config).bind({"params": weights[0]}).style(batch["prompt"], mask)[:, None]


@program(0, 1)
def _sample(config: ReflowConfig, run: Run, weights: Any, batch: dict[str, Array]) -> Array:
    (params, staged), phones, keys = weights, batch["phones"], seeded_keys(batch["seeds"])
    module = RectifiedFlow(config).bind({"params": params})
    mask = sequence_mask(batch["lengths"], phones.shape[1])
    condition = module.condition(phones, batch.get("bert"), batch["style"])
    noise = batch.get("noise")
    if noise is None:
        noise = start_noise(keys, (*phones.shape, config.latent_width))
    noise *= batch["noise_scale"][:, None, None]

    def sample(guidance: Array | None) -> Array:
        module = RectifiedFlow(config).bind({"params": params})
        given = condition, noise, keys, run, mask, batch.get("latent")
        return for_dispatch(module.sample(*given, guidance, staged))

    if (beyond := batch.get("beyond_plain")) is None:
        return sample(None)
    # Both in one program, so that no guidance compiles anew, and a guidance of 1 costs nothing.
    return jax.lax.cond(beyond.any(), lambda: sample(1 + beyond), lambda: sample(None))
