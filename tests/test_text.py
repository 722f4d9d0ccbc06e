import json
import unicodedata

import pytest

from jaxspeech.errors import InputError
from jaxspeech.text import TextConfig, Tokenizer, clean, intersperse, split_sentences
from jaxspeech.text.arpabet import parse_dictionary, read_dictionary
from jaxspeech.text.sentences import LONGEST_PIECE
from tests.helpers import DATA

UPSTREAM = json.loads((DATA / "glow_tts" / "text.json").read_text(encoding="utf-8"))
SENTENCES = UPSTREAM["sentences"]


def without_blanks(tokenizer, text):
    return tokenizer(text).ids[1::2]


@pytest.mark.parametrize("sentence", SENTENCES, ids=lambda sentence: sentence["text"])
def test_upstream_token_ids(glow, sentence):
    assert glow.model.config.text.symbols[1:] == tuple(UPSTREAM["symbols"][1:])
    assert without_blanks(glow.model.tokenizer, sentence["text"]) == sentence["ids"]
    if sentence["cleaned"]:
        assert clean(sentence["text"], ["english"]) == sentence["cleaned"]


def test_words_take_their_first_pronunciation_where_upstream_does(glow):
    dictionary = ";;; A\r\nTHE  DH AH0\r\nTHE(1)  DH IY0\r\nflow F L OW1 # verb\nIS  IH1 Z\n"
    dictionary += "FAST  F AE1 S T\nSAY  S EY1\nTO  T UW1\nWORLD  W ER1 L D\nODD  NO SUCH\n"
    tokenizer = Tokenizer(glow.model.config.text, dictionary)
    for sentence in (SENTENCES[0], SENTENCES[4]):  # A word before a stop, and one before a brace.
        assert without_blanks(tokenizer, sentence["text"]) == sentence["ids_cmudict"]
    assert "ODD" not in parse_dictionary(dictionary)


def test_a_file_that_is_no_dictionary_is_refused(tmp_path):
    (tmp_path / "words").write_text("HI  HH AY1\n", encoding="utf-16")
    with pytest.raises(InputError, match="holds no pronunciations"):
        read_dictionary(tmp_path / "words")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "1905 2000 2010 1000 3001",
            "nineteen oh five two thousand twenty ten one thousand three thousand one",
        ),
        ("101st", "one hundred and first"),
        ("$1 $0.01 $0", "one dollar one cent zero dollars"),
        ("Mrs. Col. colt.", "misess colonel colt."),
        # Upstream misreads these.
        ("£5", "five pounds"),
        ("$3.5", "three dollars, fifty cents"),
        ("3.05 2.0", "three point zero five two point zero"),
        ("7" * 40, " ".join(["seven"] * 40)),
    ],
)
def test_english(text, words):
    assert clean(text, ["english"]) == words


def test_everything_that_is_dropped_is_reported(glow):
    tokenizer = glow.model.tokenizer
    tokens = tokenizer("\ufeffa_b [c] \U0001f642 cafe\u0301")
    assert set(tokens.dropped) == {"_", "[", "]", "\U0001f642"}
    assert tokens.ids == tokenizer("ab c cafe").ids
    assert [word for word, _ in tokens.words] == ["a_b", "[c]", "cafe"]
    assert tokenizer("{HH XX}").dropped == ["@XX"]
    assert not any(tokenizer(text).is_speakable for text in ("", " ", "?!", "\U0001f642"))


@pytest.mark.parametrize("table_form", ["NFC", "NFD"])
@pytest.mark.parametrize("text_form", ["NFC", "NFD"])
def test_either_unicode_form_of_a_word_is_read(table_form, text_form):
    symbols = tuple(unicodedata.normalize(table_form, "né"))
    tokenizer = Tokenizer(TextConfig(cleaners=(), symbols=symbols))
    assert without_blanks(tokenizer, unicodedata.normalize(text_form, "né")) == [
        *range(len(symbols))
    ]


def test_a_table_from_the_corpus_and_edge_spaces():
    symbols = Tokenizer(TextConfig()).symbols_in(["Ba{", "a\u0301"])
    assert symbols == (" ", "a", "b", "{", "á")
    tokenizer = Tokenizer(TextConfig(symbols=symbols, add_blank=False))
    assert tokenizer("ab").ids == tokenizer(" ab\n").ids == [0, 1, 2, 0]
    assert tokenizer("ab").words == [("ab", slice(1, 3))]
    assert intersperse([1, 2], 0) == [0, 1, 0, 2, 0]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Smith paid $3.50, i.e. too much.", '"Did J. Doe?"', "So did I.", "Yes!"],
        ["यह घर है।", "वह कौन है?", "ठीक॥"],
        ["你好。", "再见。"],
    ],
)
def test_sentences(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


def test_a_wrapped_line_goes_on_but_any_other_ends_a_sentence():
    assert split_sentences("Title\nOne\ntwo.\nघर।वह") == ["Title", "One two.", "घर।", "वह"]


@pytest.mark.parametrize("unit", ["some words, ", "word ", "x", "{HH AH0 L OW1} "])
def test_an_endless_sentence_is_cut_between_its_parts(unit):
    pieces = split_sentences(unit * 1000)
    assert max(map(len, pieces)) <= LONGEST_PIECE
    assert sum(piece.count(unit.strip()) for piece in pieces) == 1000
