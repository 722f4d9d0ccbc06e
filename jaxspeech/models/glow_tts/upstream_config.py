"""What the words in upstream's `config.json` mean."""

import string

from jaxspeech.text import arpabet

CONFIG_NAME = "config.json"
# Upstream pads with its symbol `_`, which it means never to take from a text.
ENGLISH_SYMBOLS = (
    "<pad>",
    *"-!'(),.:;? ",
    *string.ascii_uppercase,
    *string.ascii_lowercase,
    *(arpabet.MARK + phone for phone in sorted(arpabet.PHONES)),
)
CLEANERS = {
    "english_cleaners": ["english"],
    "transliteration_cleaners": ["transliterate", "lowercase", "whitespace"],
    "basic_cleaners": ["lowercase", "whitespace"],
    "basic_indic_cleaners": ["whitespace"],
    "english_cleaner": ["lowercase", "apostrophes"],
}
MEL_FIELDS = {
    "sample_rate": "sampling_rate",
    "n_fft": "filter_length",
    "window": "win_length",
    "hop": "hop_length",
    "fmin": "mel_fmin",
}
VAKYANSH_CLEANERS = CLEANERS | {"english_cleaners": ["vakyansh-english"]}
