"""How the trainer trains a WaveNet: on crops of sound, each with the frames around it."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxspeech.audio.files import read_audio
from jaxspeech.audio.mel import mel_spectrogram
from jaxspeech.audio.pictures import mel_figure
from jaxspeech.data.batches import Batches, BatchPlan
from jaxspeech.data.corpus import Recording
from jaxspeech.data.store import Clip, Features, FeatureStore
from jaxspeech.errors import ConfigError
from jaxspeech.models.base import Params
from jaxspeech.models.task import Preview, Shapes, Task, grown_speakers, shapes_of, without
from jaxspeech.models.wavenet.config import WaveNetConfig
from jaxspeech.models.wavenet.features import analyse
from jaxspeech.models.wavenet.model import WaveNetModel
from jaxspeech.models.wavenet.module import WaveNet

_PREVIEW_SECONDS = 2.0


class WaveNetTask(Task):
    model_type = WaveNetModel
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

    def for_corpus(self, store: FeatureStore, resumed: Any = None, grow: bool = False) -> Self:
        if not self.config.speaker_width:
            return self
        speakers = grown_speakers(self.speakers if grow else (), store.speakers)
        return type(self)(dataclasses.replace(self.config, speakers=speakers))

    @property
    def speakers(self) -> tuple[str, ...]:
        return self.config.speakers

    @property
    def tables(self) -> dict[str, tuple[str, ...]]:
        return {"speakers": self.speakers}

    def usable(self, store: FeatureStore, plan: BatchPlan) -> Sequence[Clip]:
        least = self._least_frames + 2 * self._margin
        short = (clip.name for clip in store.clips if clip.frames < least)
        return without(store.clips, dict.fromkeys(short, "is shorter than the receptive field"))

    def batches(self, store: FeatureStore, clips: Sequence[Clip], plan: BatchPlan) -> Batches:
        widened = dataclasses.replace(plan, crop_frames=plan.crop_frames + 2 * self._margin)
        return super().batches(store, clips, widened)

    def batch_shapes(self, plan: BatchPlan) -> Shapes:
        frames, spec = plan.crop_frames + 2 * self._margin, self.config.mel
        return shapes_of(plan, mel=(frames, spec.bins), audio=(frames, spec.hop), quantile=())

    def losses(
        self, params: Params, batch: Mapping[str, Array], keys: Array, training: bool
    ) -> Array:
        hop, margin, (rows, frames, _) = self.config.mel.hop, self._margin, batch["mel"].shape
        audio = batch["audio"][:, margin : frames - margin].reshape(rows, -1)
        given = batch["mel"], jnp.full(rows, margin * hop), batch["speaker"], batch["lengths"]
        module = WaveNet(self.config).bind({"params": params})
        return module.loss(audio, *given, lengths=self._samples(batch))[None]

    def counts(self, batch: Mapping[str, Array]) -> Array:
        return (self._samples(batch) - 1 - self.config.network.receptive_field).clip(0).sum()[None]

    def _samples(self, batch: Mapping[str, Array]) -> Array:
        return (batch["lengths"] - 2 * self._margin) * self.config.mel.hop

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
        return Preview(mel_figure(mels, spec), audio, spec.sample_rate)
