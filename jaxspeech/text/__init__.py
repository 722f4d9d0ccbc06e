"""Text to tokens: cleaners, pronunciations, symbol tables and sentences."""

from jaxspeech.text.cleaners import clean
from jaxspeech.text.sentences import split_sentences
from jaxspeech.text.tokenizer import TextConfig, Tokenizer, intersperse

__all__ = ["TextConfig", "Tokenizer", "clean", "intersperse", "split_sentences"]
