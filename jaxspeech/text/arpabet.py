"""ARPAbet phones, and the CMU Pronouncing Dictionary that spells words with them."""

from pathlib import Path

from jaxspeech.errors import InputError

MARK = "@"  # Before a phone in a symbol table, to tell the phone B from the letter.

_VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW"
_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
PHONES = frozenset(_CONSONANTS.split()) | {
    vowel + stress for vowel in _VOWELS.split() for stress in ("", "0", "1", "2")
}


def read_dictionary(path: Path) -> str:
    """The text of a CMUdict file."""
    text = path.read_text(encoding="latin-1").removeprefix("\xef\xbb\xbf")
    if not parse_dictionary(text):
        raise InputError(
            f"{path} holds no pronunciations. Give a Latin-1 or ASCII file with lines "
            "such as `HELLO  HH AH0 L OW1`."
        )
    return text


def parse_dictionary(text: str) -> dict[str, str]:
    """Each upper-case word's first pronunciation, as phones with spaces between them."""
    entries: dict[str, str] = {}
    for line in text.split("\n"):
        word, *phones = line.partition(" #")[0].split() or [""]
        if phones and (word[0].isalpha() or word[0] == "'") and PHONES.issuperset(phones):
            entries.setdefault(word.partition("(")[0].upper(), " ".join(phones))
    return entries
