"""Text of any length to sound: split into sentences, sampled in batches, and joined."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from jaxspeech.buckets import stack_padded
from jaxspeech.errors import InputError
from jaxspeech.models import inputs
from jaxspeech.models.glow_tts.model import GlowModel, nothing_to_say, report_dropped
from jaxspeech.models.vocoder import AudioResult, Vocoder, check_vocoder, make_audible
from jaxspeech.ops.windows import rows_at_once
from jaxspeech.text.sentences import split_sentences

PAUSE = 0.3  # Seconds between sentences.
_SENTENCES_AT_ONCE = 32


def speak(
    model: GlowModel,
    text: str | Sequence[str],
    *,
    vocoder: Vocoder[Any] | None = None,
    seed: int = 0,
    **options: Any,
) -> AudioResult:
    """Reads one text or several aloud, giving one row of sound for each.

    Args:
        model: A text-to-speech model.
        text: Of any length. A text sounds the same whatever others come with it.
        vocoder: A model that turns mels into sound. Without one, Griffin-Lim does.
        seed: Of a text's first sentence; each later one takes the next number.
        **options: One `speaker`, `noise_scale` or `length_scale` for all the texts.
    """
    sounds = speak_each(model, inputs.texts(text), vocoder=vocoder, seed=seed, **options)
    lengths = np.array(list(map(len, sounds)))
    return AudioResult(stack_padded(sounds), lengths, model.config.mel.sample_rate)


def speak_each(
    model: GlowModel,
    texts: Sequence[str],
    *,
    vocoder: Vocoder[Any] | None = None,
    seed: int = 0,
    **options: Any,
) -> list[np.ndarray]:
    """`speak`, as one `[samples]` array for each text."""
    check_speaks(model)
    spec, seed = model.config.mel, inputs.whole_number("seed", seed, 0, 2**32 - 1)
    if vocoder is not None:
        check_vocoder(vocoder, spec)
    sentences = _sentence_tokens(model, texts)

    places, sounds = list(sentences), []
    with tqdm(total=len(places), unit="sentence", disable=None, leave=False, delay=1) as progress:
        for first in range(0, len(places), _SENTENCES_AT_ONCE):
            group = places[first : first + _SENTENCES_AT_ONCE]
            seeds = np.array([(seed + number) % 2**32 for _, number in group])
            mels = _sample([sentences[place] for place in group], seeds, model, options)
            sounds += make_audible(mels, spec, vocoder)
            progress.update(len(group))

    parts: list[list[np.ndarray]] = [[] for _ in texts]
    for (item, _), sound in zip(places, sounds, strict=True):
        parts[item].append(sound)
    return [_join(each, spec.sample_rate) for each in parts]


def _sample(
    tokens: Sequence[np.ndarray], seeds: np.ndarray, model: GlowModel, options: dict[str, Any]
) -> list[np.ndarray]:
    """A `[frames, bins]` mel for each sentence, from batches of similar length."""
    lengths, mels = np.array(list(map(len, tokens))), {}
    for rows in np.array_split(lengths.argsort(), -(-len(tokens) // rows_at_once())):
        ids = stack_padded([tokens[row] for row in rows])
        result = model.generate(tokens=ids, lengths=lengths[rows], seed=seeds[rows], **options)
        for row, mel, frames in zip(rows, result.mel, result.lengths, strict=True):
            mels[row] = mel[:frames]
    return [mels[row] for row in range(len(tokens))]


def check_speaks(model: Any) -> None:
    if not isinstance(model, GlowModel):
        raise InputError(f"A {model.config.family} model cannot read text. Give a Glow-TTS model.")


def _join(sounds: Sequence[np.ndarray], sample_rate: int) -> np.ndarray:
    pause = np.zeros(round(PAUSE * sample_rate), np.float32)
    return np.concatenate([part for sound in sounds for part in (pause, sound)][1:])


def _sentence_tokens(model: GlowModel, texts: Sequence[str]) -> dict[tuple[int, int], np.ndarray]:
    """The ids of every sentence with a word in it, by its text's number and its own."""
    sentences: dict[tuple[int, int], np.ndarray] = {}
    dropped = []
    for item, text in enumerate(texts):
        spelt = list(map(model.tokenizer, split_sentences(text)))
        lost = [symbol for tokens in spelt for symbol in tokens.dropped]
        spoken = [tokens.ids for tokens in spelt if tokens.is_speakable]
        if not spoken:
            raise nothing_to_say(text, lost)
        sentences |= {(item, i): np.array(ids, np.int32) for i, ids in enumerate(spoken)}
        dropped += lost
    report_dropped(dropped)
    return sentences
