"""Text of any length to sound: split into sentences, sampled in batches, and joined."""

import abc
import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxspeech.audio.mel import MelSpec
from jaxspeech.buckets import stack_padded
from jaxspeech.errors import InputError
from jaxspeech.models import inputs
from jaxspeech.models.base import Config, Model
from jaxspeech.models.results import AudioResult
from jaxspeech.models.vocoder import Vocoder, check_vocoder, make_audible
from jaxspeech.ops.windows import rows_at_once
from jaxspeech.progress import Progress
from jaxspeech.text.sentences import split_sentences
from jaxspeech.text.tokenizer import Tokens, name_symbols

log = logging.getLogger(__name__)

PAUSE = 0.3  # Seconds between sentences.
_SENTENCES_AT_ONCE = 32


@dataclasses.dataclass(frozen=True)
class Reader:
    """A model with its options chosen."""

    tokenizer: Callable[[str], Tokens]
    mel: MelSpec | None  # None if it makes sound itself.
    # `[batch, tokens]` ids, their lengths and a seed for each, to mels or sounds and their lengths.
    read: Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class TextModel(Model[Config]):
    @property
    @abc.abstractmethod
    def speakers(self) -> tuple[str, ...]: ...

    @property
    def sample_rate(self) -> int:
        return self.config.mel.sample_rate  # type: ignore[attr-defined]

    @abc.abstractmethod
    def reader(self) -> Reader:
        """A family's own options follow as keywords."""


def speak(
    model: TextModel[Any],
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
        **options: For all the texts: `speaker`, `noise_scale`, `length_scale`; for a
            Piper voice `noise_w`; and for a rectified flow `prompt`, `steps`,
            `guidance` and `sampler`.
    """
    sounds = speak_each(model, inputs.texts(text), vocoder=vocoder, seed=seed, **options)
    lengths = np.array(list(map(len, sounds)))
    return AudioResult(stack_padded(sounds), lengths, model.sample_rate)


def speak_each(
    model: TextModel[Any],
    texts: Sequence[str],
    *,
    vocoder: Vocoder[Any] | None = None,
    seed: int = 0,
    **options: Any,
) -> list[np.ndarray]:
    """`speak`, as one `[samples]` array for each text."""
    check_speaks(model)
    reader = model.reader(**inputs.options_of(model.reader, model.config.family, options))
    seed = inputs.whole_number("seed", seed, 0, 2**32 - 1)
    spec = reader.mel
    if vocoder is not None and spec is None:
        raise InputError(
            f"A {model.config.family} model makes its own sound. Leave the vocoder out."
        )
    if vocoder is not None:
        check_vocoder(vocoder, spec)
        if vocoder.takes_f0:
            raise InputError("This vocoder needs a pitch, which text does not give. Use another.")
    sentences = _sentence_tokens(reader.tokenizer, texts)

    places, sounds = list(sentences), []
    with Progress(total=len(places), unit="sentence", delay=1) as progress:
        for first in range(0, len(places), _SENTENCES_AT_ONCE):
            group = places[first : first + _SENTENCES_AT_ONCE]
            seeds = np.array([(seed + number) % 2**32 for _, number in group])
            mels = _sample([sentences[place] for place in group], seeds, reader)
            sounds += make_audible(mels, spec, vocoder, seeds) if spec else mels
            progress.update(len(group))

    parts: list[list[np.ndarray]] = [[] for _ in texts]
    for (item, _), sound in zip(places, sounds, strict=True):
        parts[item].append(sound)
    return [_join(each, model.sample_rate) for each in parts]


def _sample(tokens: Sequence[np.ndarray], seeds: np.ndarray, reader: Reader) -> list[np.ndarray]:
    """A mel or a sound for each sentence, from batches of similar length."""
    lengths, mels = np.array(list(map(len, tokens))), {}
    for rows in np.array_split(lengths.argsort(), -(-len(tokens) // rows_at_once())):
        ids = stack_padded([tokens[row] for row in rows])
        spoken = reader.read(ids, lengths[rows], seeds[rows])
        for row, mel, frames in zip(rows, *spoken, strict=True):
            mels[row] = mel[:frames]
    return [mels[row] for row in range(len(tokens))]


def check_speaks(model: Any) -> None:
    if not isinstance(model, TextModel):
        raise InputError(
            f"A {model.config.family} model cannot read text. "
            "Give a Glow-TTS or rectified-flow model, or a Piper voice."
        )


def _join(sounds: Sequence[np.ndarray], sample_rate: int) -> np.ndarray:
    pause = np.zeros(round(PAUSE * sample_rate), np.float32)
    return np.concatenate([part for sound in sounds for part in (pause, sound)][1:])


def _sentence_tokens(
    tokenizer: Callable[[str], Tokens], texts: Sequence[str]
) -> dict[tuple[int, int], np.ndarray]:
    """The ids of every sentence with a word in it, by its text's number and its own."""
    sentences: dict[tuple[int, int], np.ndarray] = {}
    dropped = []
    for item, text in enumerate(texts):
        spelt = list(map(tokenizer, split_sentences(text)))
        lost = [symbol for tokens in spelt for symbol in tokens.dropped]
        spoken = [tokens.ids for tokens in spelt if tokens.is_speakable]
        if not spoken:
            raise nothing_to_say(text, lost)
        sentences |= {(item, i): np.array(ids, np.int32) for i, ids in enumerate(spoken)}
        dropped += lost
    report_dropped(dropped)
    return sentences


def nothing_to_say(text: str, dropped: Sequence[str]) -> InputError:
    if not text.strip():
        return InputError("The text is empty. Give some words to speak.")
    cause = f"the model has no symbol for {name_symbols(dropped)}" if dropped else "it has no words"
    return InputError(
        f"Nothing in {text!r:.60} can be spoken: {cause}. Give words in the model's language."
    )


def report_dropped(dropped: Sequence[str]) -> None:
    if dropped:
        log.warning("Dropped what the model has no symbol for: %s.", name_symbols(dropped))
