"""How the trainer trains a rectified flow to speak: on mels, aligned by a Glow-TTS model."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxspeech
from jaxspeech.audio.griffin_lim import mel_to_audio
from jaxspeech.audio.mel import MelSpec
from jaxspeech.audio.pictures import mel_figure
from jaxspeech.data.batches import BatchPlan
from jaxspeech.data.corpus import Recording
from jaxspeech.data.store import Clip, Features, FeatureStore
from jaxspeech.data.transcripts import read_transcribed
from jaxspeech.errors import ConfigError, InputError
from jaxspeech.models.base import Params
from jaxspeech.models.glow_tts.aligner import LONGEST_CLIP, align_one, as_known_speaker
from jaxspeech.models.glow_tts.model import GlowModel
from jaxspeech.models.glow_tts.task import GlowTask
from jaxspeech.models.reflow.config import ReflowConfig, SpeechConfig
from jaxspeech.models.reflow.model import ReflowModel
from jaxspeech.models.reflow.speech import DURATIONS, Speech
from jaxspeech.models.reflow.task import ReflowTask
from jaxspeech.models.task import Preview
from jaxspeech.settings import differences
from jaxspeech.storage import locate


class SpeakingTask(ReflowTask):
    stores_text = True

    def __init__(self, config: ReflowConfig, speech: SpeechConfig, glow: GlowModel | None) -> None:
        """Without `glow`, it loads the model that the config names."""
        glow = glow or _load_glow(speech.durations)
        labels, mel = glow.config.text.labels, MelSpec(**glow.config.mel.to_dict())
        for key, ours, theirs in differences((config.mel or mel).to_dict(), mel.to_dict()):
            raise ConfigError(
                f"model.mel.{key} is {ours}, but {speech.durations} aligns mels with {theirs}. "
                "Leave model.mel out."
            )
        # The model keeps a copy, so where the original lay is of no use to anyone else.
        speech = dataclasses.replace(speech, durations=DURATIONS, symbols=labels)
        sizes: dict[str, Any] = {
            "latent_width": mel.bins,
            "phones": len(labels),
            "bert_width": None,
        }
        super().__init__(dataclasses.replace(config, speech=speech, mel=mel, **sizes))
        self._speech, self._glow_task = (
            Speech(speech, glow),
            GlowTask(glow.config, glow.attachments),
        )

    def recordings(self, path: Path) -> list[Recording]:
        return read_transcribed(path)

    @property
    def feature_settings(self) -> dict[str, Any]:
        glow, speech = self._speech.glow, self._speech.config
        digest = hashlib.sha256(json.dumps([glow.config.to_dict(), glow.attachments]).encode())
        for weights in jax.tree.leaves(glow.params):
            digest.update(np.asarray(weights).tobytes())
        return {"aligner": digest.hexdigest(), "mean": speech.mel_mean, "std": speech.mel_std}

    def extract(self, recording: Recording) -> Features:
        glow, task = self._speech.glow, self._glow_task
        mel, tokens = task.extract(recording)["mel"], task.tokens(recording.text)
        if fault := task.fault(len(tokens.ids) * tokens.is_speakable, len(mel), LONGEST_CLIP):
            raise InputError(f"{recording.name} {fault}.")
        speaker = as_known_speaker(recording, glow.speakers).speaker
        ids = np.array(tokens.ids, np.int32)
        phones = ids.repeat(align_one(glow, ids, mel, speaker))
        return {"phones": phones, "latent": self._speech.to_latent(mel)}

    def usable(self, store: FeatureStore, plan: BatchPlan) -> Sequence[Clip]:
        self._glow_task.count_tokens(store)  # For its report of what the table lacks.
        return super().usable(store, plan)

    def model(self, params: Params) -> ReflowModel:
        return ReflowModel(self.config, params, companions={DURATIONS: self._speech.glow})

    def _show(self, stored: np.ndarray, sampled: np.ndarray) -> Preview:
        spec, (recorded, mel) = self._speech.mel, map(self._speech.to_mel, (stored, sampled))
        mels = {"recording": recorded, "sampled with the recording's durations": mel}
        figure = mel_figure(mels, spec)
        return Preview(figure, mel_to_audio(mel, spec), spec.sample_rate)


def _load_glow(source: str) -> GlowModel:
    if not locate(source).exists():
        raise ConfigError(
            f"There is no {source}. Set model.speech.durations to a Glow-TTS model, such as a run "
            "of the glow-tts-small recipe on the same recordings."
        )
    if not isinstance(model := jaxspeech.load(source), GlowModel):
        raise ConfigError(
            f"model.speech.durations must be a Glow-TTS model, but {source} is a "
            f"{model.config.family} model."
        )
    return model
