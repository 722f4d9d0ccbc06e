"""Cutting long text into pieces of the length that a model was trained on."""

import re
from collections.abc import Iterator

from jaxspeech.text.cleaners import ABBREVIATED

LONGEST_PIECE = 300  # Characters: about 20 seconds.

_CLOSERS = r"[\"'\u2019\u201d\u00bb)\]]*"
_END = re.compile(
    rf"[.!?\u2026\u061f\u06d4]{_CLOSERS}\s+"
    rf"|[\u0964\u0965\u3002\uff01\uff1f]+{_CLOSERS}\s*"  # Dandas and East Asian stops.
    r"|\n(?![ \t]*[a-z])"  # A line that goes on in lower case was only wrapped.
)
_PAUSE = re.compile(r"(?<=[,;:\u2014])\s+|(?<=[\u3001\uff0c])")
_SPACE_IN_BRACES = re.compile(r" (?=[A-Z0-2 ]{1,200}\})")


def split_sentences(text: str) -> list[str]:
    """The sentences, with any that is too long cut at pauses or, failing that, at spaces."""
    return [piece for sentence in _sentences(text) for piece in _shorten(sentence)]


def _sentences(text: str) -> Iterator[str]:
    start = 0
    for end in _END.finditer(text):
        word = re.split(r"[^\w']", text[max(end.start() - 8, 0) : end.start()])[-1]
        is_initial = len(word) == 1 and word.isascii() and word.isalpha() and word != "I"
        if not (end[0].rstrip(" ") == "." and (is_initial or word.lower() in ABBREVIATED)):
            yield text[start : end.end()]
            start = end.end()
    yield text[start:]


def _shorten(sentence: str) -> Iterator[str]:
    sentence, start = " ".join(sentence.split()), 0
    while len(sentence) - start > LONGEST_PIECE:
        head = sentence[start : start + LONGEST_PIECE + 1]
        pauses = [pause.end() for pause in _PAUSE.finditer(head)]
        # The phones between one pair of braces are one word.
        last_space = _SPACE_IN_BRACES.sub("_", sentence[start : start + 2 * LONGEST_PIECE]).rfind(
            " ", 0, LONGEST_PIECE + 1
        )
        size = pauses[-1] if pauses else last_space + 1 or LONGEST_PIECE
        yield head[:size].strip()
        start += size
    if rest := sentence[start:]:
        yield rest
