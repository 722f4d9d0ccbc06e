"""The friendly object: mels of any length in, sound out."""

import functools
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxspeech.audio.mel import MelSpec
from jaxspeech.errors import InputError
from jaxspeech.models import inputs
from jaxspeech.models.base import Params
from jaxspeech.models.hifigan.chunks import Chunked
from jaxspeech.models.hifigan.config import HifiGanConfig
from jaxspeech.models.hifigan.network import HifiGan
from jaxspeech.models.hifigan.source import frame_phases
from jaxspeech.models.results import AudioResult
from jaxspeech.models.vocoder import Vocoder


class HifiGanModel(Vocoder[HifiGanConfig]):
    @classmethod
    def init_params(cls, config: HifiGanConfig, key: Array) -> Params:
        return dict(HifiGan(config).init(key, method="touch_all_params")["params"])

    @property
    def module(self) -> HifiGan:
        return HifiGan(self.config)

    @property
    def mel(self) -> MelSpec:
        return self.config.mel

    @property
    def takes_f0(self) -> bool:
        return bool(self.config.harmonics)

    def generate(
        self,
        mel: ArrayLike,
        f0: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
        spec: MelSpec | None = None,
        seed: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        phase: ArrayLike | None = None,
    ) -> AudioResult:
        """See `Vocoder.generate`. These are for an NSF-HiFiGAN:

        Args:
            f0: `[batch, frames]` in Hz, 0 where unvoiced.
            noise: Standard normal `[batch, samples, harmonics]`, in place of the random draws.
            phase: `[harmonics]` cycles at which they start. It is drawn, or 0 given `noise`.
        """
        array, frames = self._checked(mel, lengths, spec)
        sequences = {"mel": array}
        if harmonics := self.config.harmonics:
            sequences |= self._source(array.shape[1], frames, harmonics, f0, seed, noise, phase)
        elif any(each is not None for each in (f0, noise, phase)):
            raise InputError(
                "This HiFi-GAN has no harmonic source, so it takes no f0, noise or phase."
            )
        audio = self._chunked.run(self.params, sequences, frames)
        return AudioResult(audio, frames * self.mel.hop, self.mel.sample_rate)

    def _source(
        self,
        time: int,
        frames: np.ndarray,
        harmonics: int,
        f0: Any,
        seed: Any,
        noise: Any,
        phase: Any,
    ) -> dict[str, np.ndarray]:
        batch, hop, seeds = len(frames), self.mel.hop, inputs.seed_rows(seed, len(frames))
        if (f0 := inputs.sequence("f0", f0, frames, batch=batch, frames=time)).min() < 0:
            raise InputError("f0 has negative values. Pass it in Hz.")
        offsets = np.zeros((batch, harmonics))
        if noise is None:
            numbers = np.broadcast_to(np.arange(time, dtype=np.uint32)[:, None], (batch, time, 1))
            random = {"draws": np.concatenate([seeds[:, None].repeat(time, 1), numbers], -1)}
            offsets[:, 1:] = [np.random.default_rng(own).random(harmonics - 1) for own in seeds]
        else:
            axes = {"batch": batch, "samples": time * hop, "harmonics": harmonics}
            given = inputs.sequence("noise", noise, frames * hop, **axes)
            random = {"noise": given.reshape(batch, time, -1)}
        if phase is not None:
            offsets[:] = inputs.check_finite(
                "phase", inputs.float_array("phase", phase, harmonics=harmonics)
            )
        return random | {"f0": f0, "phases": frame_phases(f0, self.mel, offsets)}

    @functools.cached_property
    def _chunked(self) -> Chunked:
        return Chunked(self.config)

    def facts(self) -> dict[str, str]:
        config = self.config
        return {
            "network": f"{config.channels} channels, upsampling by "
            f"{' x '.join(map(str, config.upsample_rates))}, type {config.block_type} blocks",
            "input": config.mel.describe() + (", and f0" if config.harmonics else ""),
        }
