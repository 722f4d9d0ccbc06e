"""Training Glow-TTS and aligning with it, on speech whose alignment is known."""

import json
import shutil
from pathlib import Path

import numpy as np
import parselmouth
import pytest
from parselmouth.praat import call

import jaxspeech
from jaxspeech.audio import write_audio
from jaxspeech.cli import main
from jaxspeech.training.optimizer import clip
from jaxspeech.training.recipe import TrainConfig
from tests.helpers import DATA, assert_close, assert_same_params, normal, tone

PITCH = {"a": 150, "b": 260, "c": 440, '"': 700}
TINY = [
    "glow-tts-small",
    "model.mel.bins=16",
    "model.text.cleaners=[lowercase]",
    "model.text.add_blank=false",
    *("model.encoder.channels=16", "model.encoder.layers=1", "model.encoder.filter_channels=16"),
    *("model.prior.prenet=false", "model.prior.duration_channels=8", "model.speaker_width=4"),
    *("model.decoder.blocks=1", "model.decoder.layers=1", "model.decoder.channels=8"),
    *("data.buckets=1", "train.batch_size=6", "train.log_every=1"),
    *("train.warmup_steps=5", "train.learning_rate=0.01"),
]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Twelve speakers hum one tone per letter. Returns the list, and each clip's seconds."""
    root, random = tmp_path_factory.mktemp("hummed"), np.random.default_rng(0)
    lines, seconds = [], {}
    for number in range(1, 13):
        text = "".join(np.array(list(PITCH))[np.cumsum(random.integers(1, 4, 6)) % 4])
        seconds[number] = random.uniform(0.08, 0.2, len(text))
        tones = [
            tone(PITCH[letter], own) for letter, own in zip(text, seconds[number], strict=True)
        ]
        audio = np.pad(np.concatenate(tones), 2205)
        write_audio(root / f"{number}.wav", audio + random.normal(0, 0.002, len(audio)), 22050)
        lines.append(f"{number}.wav|{number}|{text}")
    write_audio(root / "rushed.wav", tone(200, 0.1), 22050)
    (root / "list.txt").write_text("\n".join([*lines, f"rushed.wav|1|{'ab' * 20}"]))
    return root / "list.txt", seconds


def train(listing, run, steps, *more):
    return main(
        ["train", *TINY, f"data.path={listing}", f"run_dir={run}", f"train.steps={steps}", *more]
    )


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "run"
    assert train(corpus[0], run, 150) == 0
    return run


def test_it_learns_and_keeps_its_table_and_speakers(trained):
    lines = list(map(json.loads, (trained / "metrics.jsonl").read_text().splitlines()))
    assert lines[-1]["val_loss"] < lines[0]["loss"] - 2
    assert {path.suffix for path in (trained / "samples").iterdir()} == {".wav", ".png"}
    model = jaxspeech.load(trained)
    assert model.config.speakers == tuple(map(str, range(1, 13)))
    assert model.config.text.symbols == (" ", '"', "a", "b", "c")
    assert 40 < model.generate("abcabc", "12").lengths[0] < 140
    # Only the first batch, and no 150 steps, could have moved it this far.
    assert abs(model.params["decoder"]["blocks"]["actnorm"]["bias"]).max() > 2


def test_align_finds_the_boundaries_and_swapped_transcripts(corpus, trained, run, tmp_path):
    listing, seconds = corpus
    rows = [line.split("|") for line in listing.read_text().splitlines()]
    rows[2][2], rows[7][2] = rows[7][2], rows[2][2]
    swapped = listing.with_name("swapped.txt")
    swapped.write_text("\n".join(map("|".join, rows)))
    printed = run("align", trained, swapped, "-o", tmp_path, "--pictures", "2")
    ranking = [
        json.loads(line)["clip"] for line in (tmp_path / "fit.jsonl").read_text().splitlines()
    ]
    assert set(ranking[:2]) == {"3.wav", "8.wav"} and len(ranking) == 12
    assert ranking[0] in printed.partition("Worst fits first")[2].splitlines()[1]
    assert {path.name for path in tmp_path.glob("*.png")} == {"3.png", "8.png"}

    samples = sum(int(own * 22050) for own in seconds[1]) + 4410
    assert np.load(tmp_path / "1.durations.npy").sum() == 1 + samples // 256
    grid = parselmouth.read(str(tmp_path / "1.TextGrid"))
    assert call(grid, "Get label of interval", 1, 2) == rows[0][2]
    assert "".join(call(grid, "Get label of interval", 2, i) for i in range(2, 8)) == rows[0][2]
    ends = [call(grid, "Get end time of interval", 2, i) for i in range(2, 8)]
    np.testing.assert_allclose(ends, 0.1 + np.cumsum(seconds[1]), atol=0.04)
    assert "--overwrite" in run("align", trained, swapped, "-o", tmp_path, status=1)


def test_resuming_is_exact_and_survives_a_mended_transcript(corpus, trained, tmp_path, capsys):
    listing, run = corpus[0], tmp_path / "run"
    assert train(listing, run, 70) == 0
    assert "rushed.wav has fewer frames (8) than tokens (42)" in capsys.readouterr().err
    assert train(listing, run, 150) == 0
    assert_same_params(jaxspeech.load(run).params, jaxspeech.load(trained).params)

    mended = listing.with_name("mended.txt")
    mended.write_text(listing.read_text().replace("c", "z"))
    assert train(mended, run, 150) == 0
    printed = capsys.readouterr()
    assert "no symbol for: 'z'" in printed.err and "rebuilding" not in printed.out
    assert jaxspeech.load(run).config == jaxspeech.load(trained).config


def test_stored_mels_a_dictionary_noam_and_bfloat16_with_a_silent_clip(tmp_path):
    data, random = tmp_path / "data", np.random.default_rng(0)
    write_audio(data / "silent.wav", np.zeros(8000), 22050)
    np.save(data / "mel.npy", random.normal(-5, 2, (16, 40)))
    (data / "metadata.csv").write_text("silent|hi\nmel.npy|hi ho\n")
    (data / "words.dict").write_text("HI  HH AY1\n")
    options = [f"model.text.dictionary={data}/words.dict", "model.precision=bfloat16"]
    options += ["train.noam_width=192", "train.learning_rate=0.3", "train.batch_size=2"]
    assert train(data, tmp_path / "run", 50, *options) == 0
    shutil.rmtree(data)
    lines = list(map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines()))
    assert len([line for line in lines if line.get("loss") is not None]) == 50
    model = jaxspeech.load(tmp_path / "run")
    assert [model.config.text.symbols[i] for i in model.tokenizer("hi").ids] == [
        " ",
        "@HH",
        "@AY1",
        " ",
    ]
    assert str(tmp_path) not in (tmp_path / "run/model/model.json").read_text()


def test_clipping_by_value():
    config = TrainConfig(steps=1, batch_size=1, max_grad_value=5)
    assert clip(config, {"w": np.array([-9.0, 2.0, 7.0])}, 11.6)["w"].tolist() == [-5, 2, 5]


def test_format_1_opens_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA / "format_1_glow", tmp_path / "copy"))
    mel = jaxspeech.load("run").generate("Hi ho", "bob", noise=normal(1, 99, 8)).mel
    assert_close(mel, np.load("expected_mel.npy"))
    assert main(["train", "recipe.yaml", "train.steps=31"]) == 0
    lines = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    losses = {line["step"]: line["loss"] for line in lines if "loss" in line}
    assert abs(losses[31] - losses[30]) < 0.5 * (losses[1] - losses[30])
