"""How the trainer trains Glow-TTS."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxspeech.audio.files import MEL_SUFFIX, read_audio, read_mel
from jaxspeech.audio.griffin_lim import mel_to_audio
from jaxspeech.audio.mel import mel_spectrogram
from jaxspeech.audio.pictures import Alignment, mel_figure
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
from jaxspeech.models.task import Preview, Shapes, Task, grown_speakers, shapes_of, without
from jaxspeech.text.arpabet import read_dictionary
from jaxspeech.text.tokenizer import Tokenizer

_LONGEST_PREVIEW = 3  # Times the recording. An untrained model's durations can be anything.
_TOKENS_PER_FRAME = 0.4  # Of quick English, with blanks.


class GlowTask(Task):
    model_type = GlowModel
    config: GlowConfig

    def __init__(self, config: GlowConfig, attachments: Mapping[str, str] | None = None) -> None:
        """Without `attachments`, it reads the dictionary that the config names."""
        path = config.text.dictionary
        if attachments is None:
            attachments = {DICTIONARY: read_dictionary(Path(path).expanduser())} if path else {}
        self.config, self._attachments = config, attachments
        self._token_counts: dict[str, int] = {}

    @functools.cached_property
    def tokens(self) -> Tokenizer:
        return Tokenizer(self.config.text, self._attachments.get(DICTIONARY, ""))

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

    def for_corpus(self, store: FeatureStore, resumed: Any = None, grow: bool = False) -> Self:
        text = self.config.text
        # A run keeps its table, so that mending a transcript does not shift the ids.
        symbols = text.symbols or (resumed.text.symbols if resumed else ())
        if not symbols or (grow and not resumed):
            texts = (clip.text for clip in store.clips)
            found = self._derived(store, "symbols", lambda: self.tokens.symbols_in(texts))
            symbols = tuple(dict.fromkeys([*symbols, *found]))
        # The model keeps a copy of the dictionary, so where it lay is of no use to anyone else.
        dictionary = text.dictionary and Path(text.dictionary).name
        speakers = sorted(store.speakers, key=_numbers_in_order)
        config = dataclasses.replace(
            self.config,
            text=dataclasses.replace(text, symbols=symbols, dictionary=dictionary),
            speakers=grown_speakers(self.speakers if grow else (), speakers),
        )
        return type(self)(config, self._attachments)

    @property
    def speakers(self) -> tuple[str, ...]:
        return self.config.speakers

    @property
    def tables(self) -> dict[str, tuple[str, ...]]:
        return {"speakers": self.speakers, "text/embedding": self.config.text.labels}

    def usable(self, store: FeatureStore, plan: BatchPlan) -> Sequence[Clip]:
        counts = self.count_tokens(store)
        self._token_counts = dict(zip((clip.name for clip in store.clips), counts, strict=True))
        faults = {
            clip.name: fault
            for clip, count in zip(store.clips, counts, strict=True)
            if (fault := self.fault(count, clip.frames, plan.most_frames))
        }
        return without(store.clips, faults)

    def count_tokens(self, store: FeatureStore) -> list[int]:
        """For each clip, and 0 where it has no words. It reports what the table lacks."""

        def spell() -> tuple[list[int], list[str]]:
            counts, dropped = [], dict[str, None]()
            for tokens in map(self.tokens, (clip.text for clip in store.clips)):
                counts.append(len(tokens.ids) * tokens.is_speakable)
                dropped |= dict.fromkeys(tokens.dropped)
            return counts, list(dropped)

        counts, dropped = self._derived(store, "tokens", spell)
        report_dropped(dropped)
        return counts

    def _derived(self, store: FeatureStore, name: str, compute: Callable[[], Any]) -> Any:
        return store.derived([name, self.config.text.to_dict(), self._attachments], compute)

    def fault(self, tokens: int, frames: int, most_frames: int) -> str | None:
        """Why a clip with that many speakable tokens cannot be aligned, if it cannot."""
        squeeze = self.config.decoder.squeeze
        if not tokens:
            return "has no words that the model can read"
        if (whole := frames // squeeze * squeeze) < tokens:
            return f"has fewer frames ({whole}) than tokens ({tokens})"
        if frames > most_frames:
            return f"has {frames} frames, and the limit is {most_frames}"
        return None

    def batches(
        self, store: FeatureStore, clips: Sequence[Clip], plan: BatchPlan
    ) -> UtteranceBatches:
        """Of clips that `usable` gave."""
        counts, spell = [self._token_counts[clip.name] for clip in clips], self.tokens
        return UtteranceBatches(
            store, clips, plan, self.speakers, lambda text: spell(text).ids, counts
        )

    def batch_shapes(self, plan: BatchPlan) -> Shapes:
        frames, whole = plan.most_frames, ("tokens", "token_lengths")
        tokens, mel = (math.ceil(frames * _TOKENS_PER_FRAME),), (frames, self.config.mel.bins)
        return shapes_of(plan, whole, mel=mel, tokens=tokens, token_lengths=())

    def calibrate(self, params: Params, batch: Mapping[str, Array]) -> Params:
        example = batch["mel"], batch["lengths"], batch["speaker"]
        _, changed = GlowTTS(self.config).apply(
            {"params": params}, *example, method="calibrate", mutable="params"
        )
        return changed["params"]

    def losses(
        self, params: Params, batch: Mapping[str, Array], keys: Array, training: bool
    ) -> Array:
        module = GlowTTS(self.config).bind({"params": params})
        result = module.on_batch(batch, keys if training else None)
        return jnp.stack([result.mle_loss, result.duration_loss])

    def counts(self, batch: Mapping[str, Array]) -> Array:
        squeezed = batch["lengths"] // self.config.decoder.squeeze
        return jnp.stack([squeezed.sum(), batch["token_lengths"].sum()])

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
        mels = {"recording": recorded, "spoken from the text": mel}
        figure = mel_figure(
            mels, spec, alignment=Alignment.of_frames(durations, spec, tokens.words)
        )
        return Preview(figure, mel_to_audio(mel, spec), spec.sample_rate)


def _numbers_in_order(name: str) -> list[Any]:
    """Sorts 2 before 10, so that speakers numbered from 0 get the rows of those numbers."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,99})", name))]
