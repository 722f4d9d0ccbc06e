"""The friendly object: checks arguments on the host, then runs one compiled sampler."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxspeech.errors import InputError, some_of
from jaxspeech.models import inputs
from jaxspeech.models.base import Model, Params
from jaxspeech.models.denoising.objective import Run, for_dispatch, from_dispatch
from jaxspeech.models.diffusion.config import DiffusionConfig
from jaxspeech.models.diffusion.module import GaussianDiffusion
from jaxspeech.models.dispatch import Dispatcher
from jaxspeech.models.results import MelResult
from jaxspeech.ops.masks import sequence_mask
from jaxspeech.programs import program
from jaxspeech.randomness import seeded_keys

Arrays = dict[str, np.ndarray]


class DiffusionModel(Model[DiffusionConfig]):
    @classmethod
    def init_params(cls, config: DiffusionConfig, key: Array) -> Params:
        return dict(GaussianDiffusion(config).init(key, method="touch_all_params")["params"])

    @property
    def module(self) -> GaussianDiffusion:
        return GaussianDiffusion(self.config)

    def generate(
        self,
        units: ArrayLike | None = None,
        f0: ArrayLike | None = None,
        volume: ArrayLike | None = None,
        speaker: inputs.Speaker = None,
        *,
        sampler: str | None = None,
        steps: int | None = None,
        speedup: int | None = None,
        mel: ArrayLike | None = None,
        k_step: int | None = None,
        key_shift: ArrayLike | None = None,
        speaker_embedding: ArrayLike | None = None,
        condition: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        seed: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        trajectory: bool = False,
    ) -> MelResult:
        """Samples a batch of mels.

        Args:
            units: `[batch, time, unit_width]` content features at the mel's frame rate.
            f0: `[batch, time]` in Hz, interpolated through unvoiced frames.
            volume: `[batch, time]` RMS.
            speaker: A name, a 0-based row or a mix `{name: weight}`; one, or one per item.
            sampler: Defaults to the config's.
            steps: How many times the network is called, or a flow's solver steps.
            speedup: Noise levels per step, in place of `steps`. The default is the config's, and
                1 for DDPM.
            mel: `[batch, time, bins]`, the start of a shallow run.
            k_step: How many noise levels a shallow run adds and removes. The default is a
                shallow-only model's `k_step_max`.
            key_shift: Semitones of formant shift, for a model trained with pitch augmentation.
            speaker_embedding: `[batch, width]`, for a model trained with a speaker encoder.
            condition: `[batch, time, condition_width]`, in place of all the conditioner's inputs.
            lengths: `[batch]` in frames. Whatever lies beyond them is ignored.
            seed: One (default 0), which gives each row other draws, or one per item.
            noise: `[batch, time, bins]`, in place of the first random draw.
            trajectory: Also gives the state before each call of the network, and the last.
        """
        config = self.config
        run = self._plan_run(sampler, steps, speedup, k_step, shallow=mel is not None)
        run = dataclasses.replace(run, trajectory=bool(trajectory))
        first: Any
        if condition is None and config.conditioner:
            name, first, width = "units", units, config.conditioner.unit_width
        else:
            others = units, f0, volume, speaker, key_shift, speaker_embedding
            if any(other is not None for other in others):
                reason = (
                    "`condition` was given" if config.conditioner else "There is no conditioner"
                )
                raise InputError(
                    f"{reason}, so give this model `condition` and no units, f0, volume or speaker."
                )
            name, first, width = "condition", condition, config.network.condition_width
        first = inputs.float_array(name, first, batch=None, time=None, channels=width)
        batch, time, _ = first.shape
        frames = inputs.item_lengths(lengths, batch, time)
        checked = functools.partial(inputs.sequence, lengths=frames, batch=batch, time=time)

        sequences = {name: checked(name, first, channels=width)}
        items = {"seeds": inputs.seed_rows(seed, batch)}
        if name == "units":
            for label, track in (("f0", f0), ("volume", volume)):
                sequences[label] = checked(label, track)
                if sequences[label].min() < 0:
                    raise InputError(f"{label} has negative values. Pass it on a linear scale.")
            items |= self._voice(speaker, speaker_embedding, key_shift, batch)
        for label, array in (("mel", mel), ("noise", noise)):
            if array is not None:
                sequences[label] = checked(label, array, bins=config.bins)

        function = functools.partial(_sample, config, run)
        states = self._dispatcher.run(function, self.params, sequences, items, frames)
        mels, path = from_dispatch(states, run)
        return MelResult(mels, frames, spec=config.mel, f0=sequences.get("f0"), trajectory=path)

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(functools.partial(_with_staged, self.config))

    def _plan_run(
        self, sampler: Any, steps: Any, speedup: Any, k_step: Any, *, shallow: bool
    ) -> Run:
        config, process = self.config, self.config.diffusion
        trained, shallow_only = process.trained_levels, process.trained_levels < process.timesteps
        if shallow_only and not shallow:
            raise InputError(
                f"This model is shallow-only: it was trained on the lowest {trained} of "
                f"{process.timesteps} noise levels (k_step_max), so it cannot start from pure "
                f"noise. Give it a `mel` to start from, and a `k_step` of at most {trained} "
                "(--k-step on the command line)."
            )
        if shallow_only and k_step is None:
            k_step = trained
        if shallow != (k_step is not None):
            raise InputError("A shallow run needs both `mel` and `k_step`; a full run, neither.")
        levels = process.timesteps
        if shallow:
            name = "k_step (limited by the model's k_step_max)" if shallow_only else "k_step"
            least = process.levels(0, config.sampling.sampler if sampler is None else sampler)
            levels = inputs.whole_number(name, k_step, least, trained)
        return config.plan_run(sampler, steps, speedup, levels / process.timesteps)

    def _voice(self, speaker: inputs.Speaker, embedding: Any, key_shift: Any, batch: int) -> Arrays:
        conditioner = self.config.conditioner
        assert conditioner is not None
        shift = inputs.per_item("key_shift", 0.0 if key_shift is None else key_shift, batch)
        if shift.any() and not conditioner.key_shift:
            raise InputError(
                "This model was trained without pitch augmentation, so it takes no key_shift. "
                "To change the pitch, scale f0."
            )
        if width := conditioner.speaker_embedding_width:
            if speaker is not None:
                raise InputError("This model has no named speakers. Pass `speaker_embedding`.")
            weights = inputs.float_array("speaker_embedding", embedding, batch=batch, width=width)
            inputs.check_finite("speaker_embedding", weights)
        elif embedding is not None:
            raise InputError("This model takes no speaker_embedding. Pass `speaker`.")
        else:
            weights = inputs.speaker_weights(speaker, conditioner.speakers, batch)
        return {"speaker": weights, "key_shift": shift}

    def facts(self) -> dict[str, str]:
        config = self.config
        output = config.mel.describe() if config.mel else f"{config.bins} channels"
        facts = config.facts() | {"output": output}
        if conditioner := config.conditioner:
            width = conditioner.speaker_embedding_width
            facts["units"] = f"{conditioner.encoder}, {conditioner.unit_width} wide"
            names = some_of(conditioner.speakers)
            facts["speakers"] = f"embeddings, {width} wide" if width else names
        if origin := config.origin:
            step = "" if origin.step is None else f", step {origin.step}"
            facts["origin"] = origin.project + step
        return facts


def _with_staged(config: DiffusionConfig, params: Params) -> tuple[Params, Any]:
    return params, _stage(config, params)


@program(0)
def _stage(config: DiffusionConfig, params: Params) -> Any:
    return GaussianDiffusion(config).bind({"params": params}).network.stage()


@program(0, 1)
def _sample(config: DiffusionConfig, run: Run, weights: Any, batch: dict[str, Array]) -> Array:
    params, staged = weights
    module = GaussianDiffusion(config).bind({"params": params})
    condition = batch.get("condition")
    if condition is None:
        condition = module.condition(
            batch["units"], batch["f0"], batch["volume"], batch["speaker"], batch["key_shift"]
        )
    keys = seeded_keys(batch["seeds"])
    mask = sequence_mask(batch["lengths"], condition.shape[1])
    start = batch.get("mel"), batch.get("noise")
    return for_dispatch(module.sample(condition, keys, run, mask, *start, staged))
