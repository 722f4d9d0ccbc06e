"""How the trainer trains Glow-TTS."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jax import Array

from jaxspeech.audio.files import MEL_SUFFIX, read_audio, read_mel
from jaxspeech.audio.griffin_lim import mel_to_audio
from jaxspeech.audio.mel import mel_spectrogram
from jaxspeech.audio.pictures import draw_alignment
from jaxspeech.data.batches import BatchPlan
from jaxspeech.data.corpus import Recording
from jaxspeech.data.store import Clip, Features, FeatureStore
from jaxspeech.data.transcripts import read_transcribed
from jaxspeech.data.utterances import UtteranceBatches
from jaxspeech.errors import InputError
from jaxspeech.models.base import Params
from jaxspeech.models.glow_tts.aligner import align_one
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.model import DICTIONARY, GlowModel
from jaxspeech.models.glow_tts.module import GlowTTS
from jaxspeech.models.speaking import report_dropped
from jaxspeech.models.task import Preview, Task
from jaxspeech.text.arpabet import read_dictionary
from jaxspeech.text.tokenizer import Tokenizer

_LONGEST_PREVIEW = 3  # Times the recording. An untrained model's durations can be anything.


class GlowTask(Task):
    config: GlowConfig

    def __init__(self, config: GlowConfig, attachments: Mapping[str, str] | None = None) -> None:
        """Without `attachments`, it reads the dictionary that the config names."""
        path = config.text.dictionary
        if attachments is None:
            attachments = {DICTIONARY: read_dictionary(Path(path).expanduser())} if path else {}
        self.config, self._attachments = config, attachments
        self._tokenizer = Tokenizer(config.text, attachments.get(DICTIONARY, ""))
        self.tokens = functools.cache(self._tokenizer)

    def recordings(self, path: Path) -> list[Recording]:
        return read_transcribed(path)

    @property
    def feature_settings(self) -> dict[str, Any]:
        return {"mel": self.config.mel.as_feature_settings()}

    def extract(self, recording: Recording) -> Features:
        path, spec = recording.path, self.config.mel
        if path.suffix.lower() == MEL_SUFFIX:
            return {"mel": read_mel(path, spec.bins, square_is_transposed=True)}
        return {"mel": mel_spectrogram(read_audio(path, spec.sample_rate), spec)}

    def for_corpus(self, store: FeatureStore, resumed: GlowConfig | None = None) -> Self:
        text = self.config.text
        # A run keeps its table, so that mending a transcript does not shift the ids.
        symbols = text.symbols or (resumed.text.symbols if resumed else ())
        symbols = symbols or self._tokenizer.symbols_in(clip.text for clip in store.clips)
        # The model keeps a copy of the dictionary, so where it lay is of no use to anyone else.
        dictionary = text.dictionary and Path(text.dictionary).name
        config = dataclasses.replace(
            self.config,
            text=dataclasses.replace(text, symbols=symbols, dictionary=dictionary),
            speakers=tuple(sorted(store.speakers, key=_numbers_in_order)),
        )
        return type(self)(config, self._attachments)

    def usable(self, clips: Sequence[Clip], plan: BatchPlan) -> list[Clip]:
        faults = {clip: self.fault(clip.text, clip.frames, plan.most_frames) for clip in clips}
        kept = self._without(clips, faults)
        report_dropped([symbol for clip in kept for symbol in self.tokens(clip.text).dropped])
        return kept

    def fault(self, text: str, frames: int, most_frames: int) -> str | None:
        """Why a clip cannot be aligned, if it cannot."""
        tokens, squeeze = self.tokens(text), self.config.decoder.squeeze
        if not tokens.is_speakable:
            return "has no words that the model can read"
        if (whole := frames // squeeze * squeeze) < len(tokens.ids):
            return f"has fewer frames ({whole}) than tokens ({len(tokens.ids)})"
        if frames > most_frames:
            return f"has {frames} frames, and the limit is {most_frames}"
        return None

    def batches(
        self, store: FeatureStore, clips: Sequence[Clip], plan: BatchPlan
    ) -> UtteranceBatches:
        tokens = {clip: np.array(self.tokens(clip.text).ids, np.int32) for clip in clips}
        return UtteranceBatches(store, tokens, self.config.speakers, plan)

    def calibrate(self, params: Params, batch: Mapping[str, Array]) -> Params:
        example = batch["mel"], batch["lengths"], batch["speaker"]
        _, changed = GlowTTS(self.config).apply(
            {"params": params}, *example, method="calibrate", mutable="params"
        )
        return changed["params"]

    def loss(self, params: Params, batch: Mapping[str, Array], keys: Array | None) -> Array:
        return GlowTTS(self.config).bind({"params": params}).on_batch(batch, keys).loss

    def validation_loss(self, params: Params, batch: Mapping[str, Array], keys: Array) -> Array:
        return self.loss(params, batch, None)

    def model(self, params: Params) -> GlowModel:
        return GlowModel(self.config, params, self._attachments)

    def preview(self, params: Params, store: FeatureStore, clip: Clip) -> Preview:
        model, spec, tokens = self.model(params), self.config.mel, self.tokens(clip.text)
        recorded = store.read(clip)["mel"]
        durations = align_one(model, np.array(tokens.ids, np.int32), recorded, clip.speaker)
        try:
            mel = model.generate(tokens=np.array([tokens.ids]), speaker=clip.speaker).mel[0]
        except InputError:  # Durations beyond all bounds must not stop a run.
            mel = np.full((1, spec.bins), np.log(spec.floor), np.float32)
        mel = mel[: _LONGEST_PREVIEW * clip.frames]
        draw = functools.partial(
            draw_alignment,
            mels={"recording": recorded, "spoken from the text": mel},
            spec=spec,
            durations=durations,
            words=tokens.words,
        )
        return Preview(draw, mel_to_audio(mel, spec), spec.sample_rate)


def _numbers_in_order(name: str) -> list[Any]:
    """Sorts 2 before 10, so that speakers numbered from 0 get the rows of those numbers."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,99})", name))]
