"""English numbers and sums of money in words, as Glow-TTS was trained to read them."""

import functools
import re
from typing import Any

_LONGEST_NUMBER = 36  # Digits. There are no words for larger ones, so they are read one by one.


def spell_numbers(text: str) -> str:
    """Takes lower-case ASCII, in which the pound sign may stand."""
    text = re.sub(r"(?<=\d),+(?=\d)", "", text)
    text = re.sub(r"£(\d+(?:\.\d+)?)", r"\1 pounds", text)
    text = re.sub(r"\$([\d.]*\d)", lambda match: _dollars(match[1]), text)
    # The digits after a point are read as one number, which would lose its leading zeros.
    text = re.sub(r"(?<=\d)\.(0*)(?=\d)", lambda match: " point " + "zero " * len(match[1]), text)
    return re.sub(r"(\d+)(st|nd|rd|th)?", lambda match: _number(*match.groups()), text)


def _dollars(amount: str) -> str:
    whole, _, cents = amount.partition(".")
    if len(cents) > 2 or "." in cents:
        return f"{amount if whole else '0' + amount} dollars"
    counts = {"dollar": whole.lstrip("0"), "cent": cents.ljust(2, "0").lstrip("0")}
    parts = [f"{n} {unit}{'' if n == '1' else 's'}" for unit, n in counts.items() if n]
    return ", ".join(parts) or "zero dollars"


def _number(digits: str, ordinal: str | None) -> str:
    words = _engine().number_to_words
    if len(digits) > _LONGEST_NUMBER:
        return " ".join(map(functools.cache(words), digits))
    if ordinal:
        return words(digits + ordinal)
    number = int(digits)
    if not 1000 < number < 3000 or 2000 <= number < 2010:
        return words(number, andword="")
    century, year = divmod(number, 100)
    rest = "hundred" if year == 0 else f"oh {words(year)}" if year < 10 else words(year)
    return f"{words(century)} {rest}"


@functools.cache
def _engine() -> Any:
    import inflect  # Takes seconds to import, and most sentences have no digits.

    return inflect.engine()
