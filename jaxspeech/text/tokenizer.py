"""Text to token ids, by a model's own cleaners, dictionary and symbol table."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from jaxspeech.errors import some_of
from jaxspeech.settings import Settings
from jaxspeech.text import arpabet
from jaxspeech.text.cleaners import Cleaner, clean

T = TypeVar("T")

BLANK = "<blank>"


class TextConfig(Settings):
    cleaners: tuple[Cleaner, ...] = ("nfc", "lowercase", "apostrophes", "whitespace")
    symbols: tuple[str, ...] = ()  # By id. If there are none, training takes the corpus's.
    dictionary: str | None = None  # A CMUdict file, of which the model keeps a copy.
    # Whether a blank token surrounds every symbol. If not, a space stands at either end.
    add_blank: bool = True

    @property
    def labels(self) -> tuple[str, ...]:
        """What each token id stands for."""
        return (*self.symbols, BLANK) if self.add_blank else self.symbols


def intersperse(items: Sequence[T], between: T) -> list[T]:
    """`[between, a, between, b, between]` for `[a, b]`."""
    return [between, *(each for item in items for each in (item, between))]


@dataclasses.dataclass(frozen=True)
class Tokens:
    ids: list[int]
    words: list[tuple[str, slice]]  # Each word, and where it stands in `ids`.
    dropped: list[str]  # What the table lacks, once each.

    @property
    def is_speakable(self) -> bool:
        return bool(self.words)


def name_symbols(symbols: Iterable[str]) -> str:
    """Lists symbols for a message, with the code point of any that may not show."""
    return some_of(
        repr(symbol) if symbol.isascii() else f"{symbol!r} (U+{ord(symbol[-1]):04X})"
        for symbol in dict.fromkeys(symbols)
    )


class Tokenizer:
    def __init__(self, config: TextConfig, dictionary: str = "") -> None:
        """`dictionary` is the text of a CMUdict file."""
        self._config = config
        self._pronunciations = arpabet.parse_dictionary(dictionary)
        self._ids = {symbol: id for id, symbol in enumerate(config.symbols)}
        self._reads_braces = bool(dictionary) or any(
            arpabet.MARK + phone in self._ids for phone in arpabet.PHONES
        )

    def symbols_in(self, texts: Iterable[str]) -> tuple[str, ...]:
        """A symbol table for these texts."""
        found = {symbol for text in texts for _, spelt in self._spell(text) for symbol in spelt}
        return tuple(sorted(found | {" "}))

    def __call__(self, text: str) -> Tokens:
        config = self._config
        dropped = [character for character in dict.fromkeys(text) if self._vanishes(character)]
        pieces = list(self._spell(text))
        if not config.add_blank and " " in self._ids:
            for end, place in ((0, 0), (-1, len(pieces) + 1)):
                if not pieces or pieces[end][0] != " ":
                    pieces.insert(place, (" ", " "))

        ids: list[int] = []
        words = []
        for word, spelt in pieces:
            symbols = min(
                _equivalents(spelt), key=lambda form: sum(s not in self._ids for s in form)
            )
            dropped += [symbol for symbol in symbols if symbol not in self._ids]
            known = [symbol for symbol in symbols if symbol in self._ids]
            start, stop = len(ids), len(ids) + len(known)
            ids += map(self._ids.__getitem__, known)
            if any(unicodedata.category(symbol[-1])[0] in "LMN" for symbol in known):
                span = slice(2 * start + 1, 2 * stop) if config.add_blank else slice(start, stop)
                words.append((word, span))
        if config.add_blank:
            ids = intersperse(ids, len(config.symbols))
        return Tokens(ids, words, list(dict.fromkeys(dropped)))

    def _spell(self, text: str) -> Iterator[tuple[str, Sequence[str]]]:
        """Each word and each space, with its symbols."""
        parts = re.split(r"\{([^{}]+)\}", text) if self._reads_braces else [text]
        for number, part in enumerate(parts, 1):
            if number % 2 == 0:
                yield part, _phones(part)
                continue
            for word in re.findall(" |[^ ]+", clean(part, self._config.cleaners)):
                # As upstream trains: words before a brace, or touching punctuation, stay letters.
                phones = self._pronunciations.get(word.upper()) if number == len(parts) else None
                yield word, _phones(phones) if phones else word

    def _vanishes(self, character: str) -> bool:
        """Whether cleaning erases a visible character, as transliteration does an emoji."""
        if character.isascii() or unicodedata.category(character) in ("Mn", "Cf"):
            return False
        return not clean(character, self._config.cleaners)


def _phones(pronunciation: str) -> list[str]:
    return [arpabet.MARK + phone for phone in pronunciation.split()]


def _equivalents(spelt: Sequence[str]) -> list[Sequence[str]]:
    """A word as it is typed and in Unicode's other spellings, of which a table may have one."""
    if not isinstance(spelt, str) or spelt.isascii():
        return [spelt]
    return [spelt, unicodedata.normalize("NFC", spelt), unicodedata.normalize("NFD", spelt)]
