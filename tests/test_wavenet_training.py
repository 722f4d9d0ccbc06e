"""Training a WaveNet, and the commands that take one."""

import shutil

import jax
import numpy as np
import pytest

import jaxspeech
from jaxspeech.audio import read_audio, write_audio
from jaxspeech.cli import main
from jaxspeech.training.prepare import prepare
from jaxspeech.training.recipe import load_recipe
from tests.helpers import DATA, assert_close, losses, normal

RATE = 22050
TINY = [
    "wavenet-small",
    *("model.mel.bins=8", "model.speaker_width=2", "model.output.size=2"),
    "model.output.mu=null",
    *("model.network.stacks=1", "model.network.layers_per_stack=3", "model.network.channels=8"),
    *(
        "data.crop_frames=2",
        "train.log_every=1",
        "train.warmup_steps=0",
        "train.learning_rate=0.01",
    ),
]


def swelling_noise(seed):
    """Noise whose level only the mel can tell, since the network hears eight samples."""
    random = np.random.default_rng(seed)
    levels = np.interp(np.arange(RATE), np.linspace(0, RATE, 9), random.uniform(-5, -2, 9))
    return np.exp(levels) * random.standard_normal(RATE)


def loudness(audio):
    return np.log(audio[: 80 * 256].reshape(80, -1).std(1))


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    root = tmp_path_factory.mktemp("noise")
    for seed in range(4):
        write_audio(root / f"in/{'ab'[seed % 2]}/{seed}.wav", swelling_noise(seed), RATE)
    write_audio(root / "in/a/short.wav", swelling_noise(0)[:1400], RATE)
    write_audio(root / "in/a/too short.wav", swelling_noise(0)[:900], RATE)
    return [*TINY, f"data.path={root / 'in'}", f"run_dir={root / 'run'}"]


@pytest.fixture(scope="module")
def trained(settings):
    assert main(["train", *settings, "train.steps=600", "train.halve_every=200"]) == 0
    return settings[-1].removeprefix("run_dir=")


def test_vocoding_follows_a_new_recordings_loudness(trained, run, tmp_path):
    write_audio(tmp_path / "in.wav", recording := swelling_noise(9), RATE)
    for fold in (1, 3):
        given = tmp_path / "in.wav", "--speaker", "a", "--fold", fold
        run("vocode", trained, *given, "-o", tmp_path / "out.wav")
        audio = read_audio(tmp_path / "out.wav", RATE)
        assert len(audio) == RATE
        assert np.corrcoef(loudness(audio), loudness(recording))[0, 1] > 0.9
        assert abs(np.mean(loudness(audio) - loudness(recording))) < 0.3


def test_a_crop_is_scored_as_within_its_whole_clip(settings, trained, caplog):
    prepared = prepare(recipe := load_recipe(settings[0], settings[1:]))
    task, store, clips = prepared.task, prepared.store, prepared.clips
    assert "too short.wav is shorter than the receptive field" in caplog.text
    model, clip = jaxspeech.load(trained), clips[0]
    batch = {
        name: x[:1] for name, x in task.batches(store, [clip], recipe.batch_plan).at(3).items()
    }
    whole = store.read(clip)
    first = np.flatnonzero((whole["mel"] == batch["mel"][0, 2]).all(1))[0]
    given = whole["audio"][first : first + 2].reshape(1, -1), whole["mel"][None], 256 * first
    module = model.module.bind({"params": model.params})
    expected = jax.jit(lambda: module.loss(*given, batch["speaker"]))()
    assert first > 2
    assert_close(jax.jit(task.losses)(model.params, batch, None, True)[0], expected, 1e-5)


def test_it_voices_another_models_mels(trained, run, tmp_path):
    speak = "speak", DATA / "format_1_glow/run", "Hi", "--speaker", "bob", "--vocoder", trained
    assert "several speakers" in run(*speak, "-o", tmp_path / "a.wav", status=1)
    run(*speak, "--vocoder-speaker", "b", "-o", tmp_path / "a.wav")
    glow, vocoder = jaxspeech.load(speak[1]), jaxspeech.load(trained).with_speaker("b")
    alone, second = (
        jaxspeech.speak(glow, texts, speaker="bob", vocoder=vocoder)
        for texts in ("Hi", ["Ho", "Hi"])
    )
    assert_close(read_audio(tmp_path / "a.wav", RATE), alone.audio[0], 1e-2)
    assert_close(second.audio[1, :200], alone.audio[0, :200], 1e-3)


def test_mistakes_are_named(settings, trained, run, tmp_path):
    train = "train", *settings, f"run_dir={tmp_path / 'run'}"
    deep = "model.network.layers_per_stack=10"
    assert "receptive field of 1024 samples. Set it to at least 5" in run(*train, deep, status=1)
    assert "multiply to 128" in run(*train, "model.upsampler.factors=[16,8]", status=1)
    assert not (tmp_path / "run").exists()

    np.save(tmp_path / "ln.npy", normal(5, 8) - 5)
    given = tmp_path / "ln.npy", "-o", tmp_path / "a.wav", "--speaker", "a"
    assert "of another kind" in run("vocode", trained, *given, status=1)
    run("vocode", trained, *given, "--log", "ln")
    assert "takes no speaker" in run("vocode", DATA / "format_1_hifigan", *given, status=1)


def test_it_trains_without_a_condition(settings, run, tmp_path):
    run("train", *settings, "model.upsampler=null", f"run_dir={tmp_path}", "train.steps=30")
    assert losses(tmp_path)[-10:].mean() < losses(tmp_path)[0] - 0.3


def test_format_1_opens_and_resumes(tmp_path, monkeypatch):
    for name in ("format_1_glow", "format_1_wavenet"):
        shutil.copytree(DATA / name, tmp_path / name)
    monkeypatch.chdir(tmp_path / "format_1_wavenet")
    mel = np.linspace(0, 1, 8).reshape(1, 1, 8)
    audio = jaxspeech.load("run").generate(mel, seed=3).audio
    assert_close(audio, np.load("expected_audio.npy"))
    assert main(["train", "recipe.yaml", "train.steps=31"]) == 0
    assert len(losses("run")) == 31 and losses("run")[-1] < losses("run")[0] - 0.3
