"""Corpora, stored features and batches."""

import os
import unicodedata

import numpy as np
import pytest

from jaxspeech.data import extraction, preparation
from jaxspeech.data import store as store_module
from jaxspeech.data.batches import BatchPlan, CropBatches, split_clips
from jaxspeech.data.corpus import read_corpus
from jaxspeech.data.preparation import looks_current, prepare_features
from jaxspeech.data.shards import read_all
from jaxspeech.data.store import Clip, FeatureStore
from jaxspeech.errors import ConfigError, InputError
from tests.helpers import DATA


def fill(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


class Counting:
    """A stand-in extractor: a file that says `first count` has frames numbered from `first`."""

    calls = 0

    def __call__(self, recording):
        self.calls, path = self.calls + 1, recording.path
        if not path.read_text():
            raise InputError(f"{path} is empty.")
        first, count = map(int, path.read_text().split())
        return {"frame": np.arange(first, first + count, dtype=np.float32)}


@pytest.fixture
def prepare(tmp_path):
    corpus = fill(tmp_path / "in", {"b/1.wav": "100 50", "a/1.wav": "1 3", "a/2.wav": "200 20"})

    def run(extract=None, settings=None, **options):
        given = read_corpus(corpus), extract or Counting(), settings or {}
        return prepare_features(tmp_path / "features", *given, corpus=corpus, **options)

    return run


def test_speakers_are_subfolders_and_litter_is_ignored(tmp_path):
    accented = unicodedata.normalize("NFD", "Zoë B/take 1/a.WAV")
    litter = [
        "12/._a.wav",
        "12/.DS_Store",
        "12/a.txt",
        "__MACOSX/a.wav",
        "run/run.json",
        "run/a.wav",
    ]
    fill(tmp_path, dict.fromkeys(["12/a.flac", accented, "loose.mp3", *litter], ""))
    (tmp_path / "12/loop").symlink_to(tmp_path)
    assert [(r.name, r.speaker) for r in read_corpus(tmp_path)] == [
        ("12/a.flac", "12"),
        ("Zoë B/take 1/a.WAV", "Zoë B"),
        ("loose.mp3", "default"),
    ]


@pytest.mark.parametrize(
    "listing",
    [
        'a.1|He said "hi|x\nb|Bye\n',
        "\ufeffa.1|Hi\r\n\r\nb|Bye",
        "id|text\n a.1 | Hi\n b | Bye\n",
        "a.1\tHi\nb\tBye\n",
        "wavs\\a.1.wav|Hi\n/old/wavs/b.wav|Bye\n",
        '"a.1","Hi, you"\nb,Bye\n',
        "a.1;Hi\nb;Bye\n",
    ],
)
def test_ljspeech_listings_as_people_save_them(tmp_path, listing):
    fill(
        tmp_path, {"metadata.csv": listing, "wavs/a.1.wav": "", "wavs/b.WAV": "", "wavs/c.wav": ""}
    )
    assert [r.name for r in read_corpus(tmp_path)] == ["a.1.wav", "b.WAV"]


def test_what_a_listing_leaves_out_is_reported(tmp_path, caplog):
    fill(tmp_path, {"metadata.csv": "lost|x\na|x\ngone|x\n", "wavs/a.wav": "", "wavs/b.wav": ""})
    read_corpus(tmp_path)
    assert "line 1 (lost), 3 (gone)" in caplog.text
    assert "does not list: b.wav" in caplog.text


def test_no_corpus(tmp_path):
    with pytest.raises(InputError, match="holds no recordings"):
        read_corpus(tmp_path)
    with pytest.raises(InputError, match="is not a folder"):
        read_corpus(tmp_path / "absent")


def test_features_are_rebuilt_only_when_something_changes(prepare, tmp_path):
    extract, file = Counting(), tmp_path / "in/a/1.wav"
    prepare(extract)
    prepare(extract)
    assert extract.calls == 3
    before = file.stat()
    file.write_text("7 2")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    store = prepare(extract)
    assert store.read(store.clips[0])["frame"].tolist() == [7, 8]
    prepare(extract, {"hop": 2})
    assert extract.calls == 7
    del store
    next((tmp_path / "features").glob("*.safetensors")).write_bytes(b"")
    assert len(prepare(extract, {"hop": 2}).clips) == 3


def test_clips_are_found_across_shards(prepare, monkeypatch):
    monkeypatch.setattr(preparation, "SHARD_BYTES", 50)
    store = prepare()
    assert store.clips[0].shard == store.clips[1].shard != store.clips[2].shard
    assert [store.read(c, 1, 3)["frame"].tolist() for c in store.clips] == [
        [2, 3],
        [201, 202, 203],
        [101, 102, 103],
    ]


def test_an_interrupted_preparation_goes_on_where_it_stopped(prepare, monkeypatch, tmp_path):
    monkeypatch.setattr(preparation, "SHARD_BYTES", 50)
    extract = Counting()

    def dies_at_the_third(recording):
        if extract.calls == 2:
            raise KeyboardInterrupt
        return extract(recording)

    with pytest.raises(KeyboardInterrupt):
        prepare(dies_at_the_third)
    store = prepare(extract)
    assert extract.calls == 3
    assert [store.read(clip)["frame"][0] for clip in store.clips] == [1, 200, 100]
    prepare(extract, {"hop": 2})
    assert len(list((tmp_path / "features").glob("*.safetensors"))) == 2


def test_several_processes_prepare_in_order(prepare, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(extraction, "CLIPS_PER_WORKER", 1)
    fill(tmp_path, {f"in/c/{i:02d}.wav": f"{i} 1" for i in range(20)} | {"in/d/bad.wav": ""})
    store = prepare(extract := Counting(), workers=2)
    assert [store.read(clip)["frame"][0] for clip in store.clips] == [1, 200, 100, *range(20)]
    assert extract.calls == 0 and "bad.wav is empty" in caplog.text


def test_a_large_store_is_trusted_until_its_folders_change(prepare, monkeypatch, tmp_path):
    corpus = tmp_path / "in"
    assert not looks_current(prepare(), corpus, {})
    for module in (preparation, store_module):
        monkeypatch.setattr(module, "LARGE", 2)
    store = prepare()
    assert looks_current(store, corpus, {})
    assert not looks_current(store, corpus, {"hop": 2})
    assert not looks_current(store, tmp_path, {})
    assert store.derived("sum", lambda: 1) == store.derived("sum", lambda: 2) == 1
    fill(corpus, {"b/2.wav": "5 5"})
    assert not looks_current(store, corpus, {})
    assert prepare().derived("sum", lambda: 2) == 2


def test_a_host_reads_only_its_rows(prepare, monkeypatch):
    store, reads = prepare(), []
    batches = CropBatches(store, store.clips, BatchPlan(5, 0, 8), "ab")
    whole = batches.at(2)
    monkeypatch.setattr(
        "jaxspeech.data.shards.read_all", lambda own: reads.append(len(own)) or read_all(own)
    )
    parts = [batches.at(2, range(first, first + 3)) for first in (0, 3, 6)]
    assert reads == [3, 2, 0]
    for name, array in whole.items():
        np.testing.assert_array_equal(np.concatenate([part[name] for part in parts])[:5], array)
    assert parts[1]["lengths"][2] == parts[2]["lengths"].sum() == parts[2]["frame"].sum() == 0


def test_an_unreadable_clip_is_named_and_left_out(prepare, tmp_path, caplog):
    fill(tmp_path, {"in/a/1.wav": ""})
    assert len(prepare().clips) == 2
    assert "1.wav is empty" in caplog.text


def test_features_never_replace_other_files(prepare, tmp_path):
    fill(tmp_path, {"features/mine.txt": "mine"})
    with pytest.raises(InputError, match=r"holds mine\.txt"):
        prepare()


def test_batches_depend_only_on_seed_and_step(prepare):
    store = prepare()
    batches = CropBatches(store, store.clips, BatchPlan(200, 1, 8), "ab")
    batch = batches.at(5)
    np.testing.assert_equal(
        CropBatches(store, store.clips, BatchPlan(200, 1, 8), "ab").at(5), batch
    )
    for other in (batches.at(6), CropBatches(store, store.clips, BatchPlan(200, 2, 8), "ab").at(5)):
        assert (other["frame"] != batch["frame"]).any()
    assert set(batch["lengths"]) == {3, 8}
    for row, length, speaker in zip(
        batch["frame"], batch["lengths"], batch["speaker"], strict=True
    ):
        assert row.tolist() == [row[0] + i if i < length else 0 for i in range(8)]
        assert speaker == (100 <= row[0] < 200)


def test_validation_split():
    clips = [Clip(f"{i}.wav", str(min(i, 18)), 0, 0, 1) for i in range(20)]
    training, validation = split_clips(clips, 5)
    assert [clip.speaker for clip in validation] == ["18"]  # Nobody else can spare a clip.
    assert set(training) == set(clips) - set(validation)
    assert split_clips(clips, ["3", "4.wav"])[1] == clips[3:5]
    with pytest.raises(ConfigError, match="names 'x'"):
        split_clips(clips, ["x"])


def test_a_bare_stem_names_a_clip_only_if_no_other_has_it():
    clips = [Clip(name, "ann", 0, 0, 1) for name in ("ann/a.wav", "bob/a.wav", "bob/b.wav")]
    assert split_clips(clips, ["b", "ann/a"]) == ([clips[1]], [clips[2], clips[0]])
    with pytest.raises(ConfigError, match="names 'a'"):
        split_clips(clips, ["a"])


def test_features_of_format_2_open_as_those_of_format_1_do():
    old, new = (FeatureStore(DATA / x) for x in ("format_1_glow/run/features", "format_2_features"))
    assert [(clip.name, clip.speaker, clip.text) for clip in new.clips] == [
        ("a.flac", "ann", "Hi"),
        ("b.flac", "bob", "hi ho"),
    ]
    for before, after in zip(old.clips, new.clips, strict=True):
        np.testing.assert_allclose(new.read(after)["mel"], old.read(before)["mel"], atol=1e-4)
