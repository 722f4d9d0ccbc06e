"""Aligns recordings with their transcripts."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from jax import Array

from jaxspeech.buckets import resize, round_up
from jaxspeech.data.corpus import Recording
from jaxspeech.data.store import Clip
from jaxspeech.data.utterances import UtteranceBatches
from jaxspeech.errors import ConfigError, suggest
from jaxspeech.models.base import Params
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.model import GlowModel
from jaxspeech.models.glow_tts.module import GlowTTS
from jaxspeech.programs import program

LONGEST_CLIP = 10_000  # Frames.
_FRAME_STEP, _TOKEN_STEP = 1024, 512  # A clip on its own takes less time than a compilation.


def align(model: GlowModel, batches: UtteranceBatches) -> Iterator[tuple[Clip, np.ndarray]]:
    """Each clip with its `[tokens]` durations, which sum to its frames."""
    for clips, batch in batches.with_clips():
        rows = np.asarray(_durations(model.config, model.params, batch))
        for clip, row, tokens in zip(clips, rows, batch["token_lengths"], strict=False):
            yield clip, _complete(row[:tokens], clip.frames)


def align_one(model: GlowModel, tokens: np.ndarray, mel: np.ndarray, speaker: str) -> np.ndarray:
    """The durations of `[tokens]` ids in a `[frames, bins]` mel."""
    batch = {
        "tokens": resize(tokens[None], 1, round_up(len(tokens), _TOKEN_STEP)),
        "token_lengths": np.array([len(tokens)]),
        "mel": resize(mel[None], 1, round_up(len(mel), _FRAME_STEP)),
        "lengths": np.array([len(mel)]),
        "speaker": np.array([model.speakers.index(speaker)]),
    }
    durations = np.asarray(_durations(model.config, model.params, batch))
    return _complete(durations[0, : len(tokens)], len(mel))


def as_known_speaker(recording: Recording, speakers: Sequence[str]) -> Recording:
    if len(speakers) == 1:
        return dataclasses.replace(recording, speaker=speakers[0])
    if recording.speaker not in speakers:
        raise ConfigError(
            f"{recording.name} has the unknown speaker {recording.speaker!r}. List it as "
            f"`wav|speaker|text`. {suggest(recording.speaker, speakers)}"
        )
    return recording


def _complete(durations: np.ndarray, frames: int) -> np.ndarray:
    """Gives the last token what the squeeze leaves over."""
    durations = durations.copy()
    durations[-1] += frames - durations.sum()
    return durations


@program(0)
def _durations(config: GlowConfig, params: Params, batch: dict[str, Array]) -> Array:
    return GlowTTS(config).bind({"params": params}).on_batch(batch).durations
