"""Transcribed corpora and length buckets."""

import collections

import numpy as np
import pytest

from jaxspeech.buckets import resize, stack_padded
from jaxspeech.data.batches import BatchPlan
from jaxspeech.data.store import Clip
from jaxspeech.data.transcripts import read_transcribed
from jaxspeech.data.utterances import UtteranceBatches
from jaxspeech.errors import InputError

SAID = 'He said "no", twice.'


@pytest.fixture
def read(tmp_path):
    (tmp_path / "wavs").mkdir()
    for name in ("a.wav", "b.1.FLAC", "e\u0301.wav"):
        (tmp_path / "wavs" / name).touch()

    def call(content, name="list.txt", encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode(encoding))
        return [(r.path.name, r.speaker, r.text) for r in read_transcribed(tmp_path / name)]

    return call


@pytest.mark.parametrize(
    "content",
    [
        f'wavs/a.wav|{SAID}\nwavs/b.1.FLAC|"Yes"\n',
        f'\ufeff\r\n wavs\\b.1.FLAC | "Yes" \r\n\r\nwavs/a.wav | {SAID}|\r\n',
        f'a|{SAID}\rb.1|"Yes"\ra|{SAID}',
        f'a|He said "no", 2x.|{SAID}\nb.1|"Yes"|\n',
        f'a.WAV|{SAID}\nb.1.flac|"Yes"\n',
        f'id\ttext\na\t{SAID}\nb.1\t"Yes"\n',
        '"a|He said ""no"", twice."\n"b.1|""Yes"""\n',
        'a|"He said ""no"", twice."\n"b.1"|"""Yes"""\n',
    ],
)
def test_lists_as_people_save_them(read, content):
    assert read(content) == [("a.wav", "default", SAID), ("b.1.FLAC", "default", '"Yes"')]


def test_paths_from_the_project_root_absolute_or_in_another_unicode_form(read, tmp_path):
    found = read(f"wavs/\u00e9.wav|x\n{tmp_path}/wavs/a.wav|y", "filelists/train.txt")
    assert {name for name, _, _ in found} == {"a.wav", "e\u0301.wav"}


@pytest.mark.parametrize(
    ("content", "speakers"),
    [
        ("a.wav|1|Hi.\nb.1.FLAC|12|Ho.", ["1", "12"]),
        ("a.wav|Ann Lee|Hi.\nb.1.FLAC|bob|Ho.", ["Ann Lee", "bob"]),
        ("a|ann|Hi.\nb.1|ann|Ho.", ["ann", "ann"]),
        ("a|Dr. X|Hi.\nb.1|Mr. Y|Ho.", ["default", "default"]),
    ],
)
def test_a_middle_field_is_a_speaker_or_raw_text(read, content, speakers):
    assert [row[1:] for row in read(content)] == list(zip(speakers, ["Hi.", "Ho."], strict=True))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a|x\n\nb.1 no bar", "line 3"),
        ("a|x\nb.1|", "line 2"),
        ("a|x\nb.1|y\né|one | two", "line 3"),
        ("a|x\nb.1|y\né|1|z|more", "line 3"),
        ("a.wav|1|x\nb.1.FLAC|2|y\né.wav|z", r"line 3.*wav\|speaker\|text"),
        ("a|x\na.wav|y", "line 1 and line 2"),
        ("c|x", r"line 1 \(c\)"),
        ("", "No line"),
    ],
)
def test_a_bad_line_is_given_by_number(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_missing_file_is_named_and_other_encodings_are_refused(read, caplog):
    assert len(read(f"a|x\ngone.wav|y\n{'n' * 300}/a|z")) == 1
    assert "line 2 (gone.wav)" in caplog.text
    for encoding in ("utf-16", "utf-16-le", "cp1252"):
        with pytest.raises(InputError, match="Save it as UTF-8"):
            read("a|café", encoding=encoding)


class Numbered:
    """A store whose clips hold their own number."""

    def read_batch(self, spans, rows, frames):
        mels = [np.full((span.frames, 1), span.clip.start, np.int16) for span in spans]
        return {"mel": resize(stack_padded(mels, frames), rows)}


def batches_for(frames, size, seed=0):
    clips = [Clip(str(i), "ann", 0, i, int(n), "a" * int(n // 3)) for i, n in enumerate(frames)]
    counts, plan = [len(clip.text) for clip in clips], BatchPlan(size, seed)
    return UtteranceBatches(Numbered(), clips, plan, ["ann"], lambda text: [1] * len(text), counts)


def test_few_shapes_little_padding_and_every_clip_in_each_epoch():
    # LJSpeech's clips last from 1.1 to 10.1 s, and 6.6 s on average.
    frames = 95 + 775 * np.random.default_rng(0).beta(1.9, 1.2, 13_100)
    batches = batches_for(frames, 32)
    epoch = [batches.at(step) for step in range(1, 415)]
    assert len({(batch["mel"].shape, batch["tokens"].shape) for batch in epoch}) <= 8
    used, total = (
        sum(map(f, epoch)) for f in (lambda b: b["lengths"].sum(), lambda b: b["mel"].size)
    )
    assert used > 0.88 * total
    assert len({number for batch in epoch for number in batch["mel"][:, 0, 0]}) == 13_100


def test_a_batch_follows_from_the_seed_and_the_step():
    frames = np.arange(40, 400, 9)
    batches, batch = batches_for(frames, 4), batches_for(frames, 4).at(57)
    for step in (3, 200, 57):
        again = batches.at(step)
    np.testing.assert_equal(again, batch)
    assert batches_for(frames, 4, seed=1).at(57)["lengths"].tolist() != batch["lengths"].tolist()
    seen = collections.Counter(n for b in batches.for_validation() for n in b["lengths"] if n)
    assert seen == collections.Counter(frames)
