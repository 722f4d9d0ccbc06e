"""The steps that bring text into the form that a model was trained on."""

import functools
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from unidecode import unidecode

from jaxspeech.text.numbers import spell_numbers

Cleaner = Literal[
    "english", "vakyansh-english", "transliterate", "lowercase", "apostrophes", "whitespace", "nfc"
]

_ABBREVIATIONS = {
    "capt": "captain",
    "co": "company",
    "col": "colonel",
    "dr": "doctor",
    "drs": "doctors",
    "esq": "esquire",
    "ft": "fort",
    "gen": "general",
    "hon": "honorable",
    "jr": "junior",
    "lt": "lieutenant",
    "ltd": "limited",
    "maj": "major",
    "mr": "mister",
    "mrs": "misess",  # Misspelt, but it is what the checkpoints have learned.
    "rev": "reverend",
    "sgt": "sergeant",
    "st": "saint",
}
_VAKYANSH_ABBREVIATIONS = _ABBREVIATIONS | {"mrs": "missus", "pvt": "private", "rs": "Rupees"}
ABBREVIATED = frozenset(_VAKYANSH_ABBREVIATIONS)


def clean(text: str, cleaners: Sequence[Cleaner]) -> str:
    return functools.reduce(lambda text, name: _CLEANERS[name](text), cleaners, text)


def _collapse_whitespace(text: str) -> str:
    return re.sub(r"\s+", " ", text)


def _english(abbreviations: Mapping[str, str], text: str) -> str:
    # Transliteration would turn the pound sign into "PS" before the sum is read.
    text = spell_numbers("£".join(map(unidecode, text.split("£"))).lower())
    text = re.sub(r"\b([a-z]+)\.", lambda match: abbreviations.get(match[1], match[0]), text)
    return _collapse_whitespace(text)


_CLEANERS: dict[Cleaner, Callable[[str], str]] = {
    "english": functools.partial(_english, _ABBREVIATIONS),
    "vakyansh-english": functools.partial(_english, _VAKYANSH_ABBREVIATIONS),
    "transliterate": unidecode,
    "lowercase": str.lower,
    "apostrophes": functools.partial(re.compile("[\u2018\u2019]").sub, "'"),
    "whitespace": _collapse_whitespace,
    "nfc": functools.partial(unicodedata.normalize, "NFC"),
}
