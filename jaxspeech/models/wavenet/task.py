"""How the trainer trains a WaveNet: on crops of sound, each with the frames around it."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxspeech.audio.files import read_audio
from jaxspeech.audio.mel import mel_spectrogram
from jaxspeech.audio.pictures import draw_mels
from jaxspeech.data.batches import Batches, BatchPlan
from jaxspeech.data.corpus import Recording
from jaxspeech.data.store import Clip, Features, FeatureStore
from jaxspeech.errors import ConfigError
from jaxspeech.models.base import Params
from jaxspeech.models.task import Preview, Task
from jaxspeech.models.wavenet.config import WaveNetConfig
from jaxspeech.models.wavenet.features import analyse
from jaxspeech.models.wavenet.model import WaveNetModel
from jaxspeech.models.wavenet.module import WaveNet

_PREVIEW_SECONDS = 2.0


class WaveNetTask(Task):
    config: WaveNetConfig

    def __init__(self, config: WaveNetConfig) -> None:
        self.config = config
        # These frames at either end of a crop only give the upsampler its context.
        self._margin = config.upsampler.reach if config.upsampler else 0
        self._least_frames = (config.network.receptive_field + 1) // config.mel.hop + 1

    def check_plan(self, plan: BatchPlan) -> None:
        if plan.crop_frames < self._least_frames:
            raise ConfigError(
                f"data.crop_frames is {plan.crop_frames}, or "
                f"{plan.crop_frames * self.config.mel.hop} samples, but a crop must be longer than "
                f"the receptive field of {self.config.network.receptive_field} samples. "
                f"Set it to at least {self._least_frames}."
            )

    @property
    def feature_settings(self) -> dict[str, Any]:
        return {"mel": self.config.mel.as_feature_settings(), "peak": self.config.peak}

    def extract(self, recording: Recording) -> Features:
        analysis = analyse(read_audio(recording.path, self.config.mel.sample_rate), self.config)
        # A hop of samples beside each frame, so that no crop can misalign the two.
        return {"mel": analysis.mel, "audio": analysis.audio.reshape(len(analysis.mel), -1)}

    def for_corpus(self, store: FeatureStore, resumed: Any = None) -> Self:
        if not self.config.speaker_width:
            return self
        return type(self)(dataclasses.replace(self.config, speakers=store.speakers))

    def usable(self, clips: Sequence[Clip], plan: BatchPlan) -> list[Clip]:
        least, fault = self._least_frames + 2 * self._margin, "is shorter than the receptive field"
        return self._without(clips, {clip: fault for clip in clips if clip.frames < least})

    def batches(self, store: FeatureStore, clips: Sequence[Clip], plan: BatchPlan) -> Batches:
        widened = dataclasses.replace(plan, crop_frames=plan.crop_frames + 2 * self._margin)
        return super().batches(store, clips, widened)

    def loss(self, params: Params, batch: Mapping[str, Array], keys: Array) -> Array:
        hop, margin, (rows, frames, _) = self.config.mel.hop, self._margin, batch["mel"].shape
        audio = batch["audio"][:, margin : frames - margin].reshape(rows, -1)
        given = batch["mel"], jnp.full(rows, margin * hop), batch["speaker"], batch["lengths"]
        module = WaveNet(self.config).bind({"params": params})
        return module.loss(audio, *given, lengths=(batch["lengths"] - 2 * margin) * hop)

    def model(self, params: Params) -> WaveNetModel:
        return WaveNetModel(self.config, params)

    def preview(self, params: Params, store: FeatureStore, clip: Clip) -> Preview:
        config, spec, model = self.config, self.config.mel, self.model(params)
        stored = store.read(clip, frames=round(_PREVIEW_SECONDS * spec.sample_rate / spec.hop))
        generate = functools.partial(
            model.generate, speaker=clip.speaker if config.speaker_width else None
        )
        if config.upsampler:
            audio = generate(stored["mel"][None]).audio[0]
        else:
            audio = generate(lengths=stored["audio"].size).audio[0]
        mels = {"recording": stored["mel"], "of the drawn sound": mel_spectrogram(audio, spec)}
        return Preview(functools.partial(draw_mels, mels=mels, spec=spec), audio, spec.sample_rate)
