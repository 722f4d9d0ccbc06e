"""Text to Piper's token ids, through eSpeak NG's phonemes or through letters."""

import functools
import threading
import unicodedata
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt

from jaxspeech.errors import ConfigError
from jaxspeech.extras import require
from jaxspeech.settings import Settings
from jaxspeech.text.tokenizer import Tokens

_START, _BLANK, _END = "^", "_", "$"
_espeak_in_use = threading.Lock()  # It has one voice at a time for the whole process.


class PhonemeConfig(Settings):
    # Without one, the phonemes are the text's letters. A name cannot lead out of eSpeak's data.
    espeak_voice: Annotated[str, Field(pattern=r"^[\w+-]+(/[\w+-]+)*$", max_length=39)] | None
    ids: tuple[tuple[str, tuple[NonNegativeInt, ...]], ...]  # Each phoneme's.

    def __post_init__(self) -> None:
        if {_START, _BLANK, _END} - dict(self.ids).keys():
            raise ValueError(f"the phonemes must include {_START}, {_BLANK} and {_END}.")


class Phonemizer:
    def __init__(self, config: PhonemeConfig) -> None:
        self._voice, self._ids = config.espeak_voice, dict(config.ids)

    def __call__(self, text: str) -> Tokens:
        phonemes, table = self.phonemes(text), self._ids
        known = [phoneme for phoneme in phonemes if phoneme in table]
        ids = [id for phoneme in (_START, *known) for id in (*table[phoneme], *table[_BLANK])]
        ids += table[_END]
        words = [("".join(known), slice(len(ids)))] if any(map(str.isalpha, known)) else []
        return Tokens(ids, words, list(dict.fromkeys(p for p in phonemes if p not in table)))

    def phonemes(self, text: str) -> str:
        if self._voice is None:
            return unicodedata.normalize("NFD", text)
        # eSpeak would stop at a NUL, and cannot be given half of a surrogate pair.
        text = text.replace("\0", " ").encode(errors="ignore").decode()
        with _espeak_in_use:
            try:
                sentences = _espeak().phonemize(self._voice, unicodedata.normalize("NFC", text))
            except RuntimeError:
                raise ConfigError(f"eSpeak has no voice {self._voice!r}.") from None
        return " ".join(map("".join, sentences))


@functools.cache
def _espeak() -> Any:
    return require(
        "piper.phonemize_espeak", "piper", "Reading text for this voice"
    ).EspeakPhonemizer()
