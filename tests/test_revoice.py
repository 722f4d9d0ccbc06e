"""`revoice` with an imported checkpoint, its encoder and its vocoder."""

import importlib
import shutil

import numpy as np
import pytest
import yaml

import jaxspeech
from jaxspeech.audio import MelSpec, mel_spectrogram, mel_to_audio, read_audio, write_audio
from jaxspeech.data.store import FeatureStore
from jaxspeech.models.diffusion.named_models import as_configured, find_vocoder
from tests.helpers import DATA, assert_close, normal, random_encoder, tone
from tests.tiny import tiny

RATE = 44100
SPEECH = np.concatenate([tone(150, 0.1, RATE), np.zeros(9000, np.float32), tone(200, 0.05, RATE)])
SOUNDS = {
    "speech": SPEECH,
    "silence": np.zeros(3000),
    "twenty milliseconds": tone(150, 0.02, RATE),
    "one sample": np.ones(1) / 2,
    "unvoiced": 0.1 * normal(5000),
    "clipping": np.sign(tone(150, 0.1, RATE)),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A checkout of so-vits-svc, with its files where its config says."""
    root = tmp_path_factory.mktemp("project")
    logs = shutil.copytree(DATA / "sovits_diffusion", root / "logs/44k/diffusion")
    config = yaml.safe_load((logs / "config.yaml").read_text())
    config["vocoder"] = {"type": "nsf-hifigan", "ckpt": "pretrain\\nsf_hifigan\\model"}
    config["data"]["encoder"] = "vec768l12"
    (logs / "config.yaml").write_text(yaml.safe_dump(config))
    shutil.copytree(DATA / "nsf_hifigan", root / "pretrain/nsf_hifigan")
    random_encoder().save(root / "encoder")
    for name, sound in SOUNDS.items():
        write_audio(root / "in/deep" / f"{name}.flac", sound, RATE)
    return root


@pytest.fixture
def command(project):
    model = project / "logs/44k/diffusion/model_2000.pt"
    return "revoice", model, "--speaker", "0=0.5,1=0.5", "--steps", 2


def test_a_folder_of_odd_sounds_through_the_named_vocoder(run, project, command, tmp_path):
    given = project / "in", "--encoder", project / "encoder", "-o", tmp_path
    assert "The vocoder is" in run(*command, *given)
    assert "already has content" in run(*command, *given, status=1)
    heard = {name: read_audio(tmp_path / "deep" / f"{name}.wav", RATE) for name in SOUNDS}
    assert {name: len(x) for name, x in heard.items()} == {n: len(x) for n, x in SOUNDS.items()}
    assert not heard.pop("silence").any() and not heard["speech"][8000:10_000].any()
    assert all(sound.any() for sound in heard.values())


def test_the_encoder_is_looked_for_where_upstream_keeps_it(run, project, command, tmp_path):
    given = project / "in/deep/speech.flac", "-o", tmp_path / "a.wav"
    error = run(*command, *given, status=1)
    assert "checkpoint_best_legacy_500.pt was not found" in error and "--encoder" in error
    shutil.copy(DATA / "hubert/config.json", project / "pretrain")
    shutil.copy(
        DATA / "hubert/model.safetensors",
        found := project / "pretrain/checkpoint_best_legacy_500.pt",
    )
    assert "That encoder does not give those" in run(*command, *given, status=1)
    found.unlink()


def test_the_models_get_the_shifted_pitch_and_the_other_recordings_mel(command, monkeypatch):
    model, seen = jaxspeech.load(command[1]), {}

    def spy(kind, generate):
        def call(self, *arguments, **options):
            seen[kind] = arguments, options
            return generate(self, *arguments, **options)

        monkeypatch.setattr(kind, "generate", call)

    for kind in (jaxspeech.DiffusionModel, jaxspeech.HifiGanModel):
        spy(kind, kind.generate)
    audio, start = tone(150, 0.1, RATE)[:4096], tone(300, 0.1, RATE)[:4096]
    helpers = {"encoder": random_encoder(), "vocoder": find_vocoder(model.config, command[1])}
    jaxspeech.revoice(model, audio, key=12, start_from=start, speaker=0, steps=2, **helpers)
    (_, f0, _), options = seen[jaxspeech.DiffusionModel]
    assert np.median(f0) == pytest.approx(300, rel=0.01) and options["k_step"] == 100
    assert_close(options["mel"][0], mel_spectrogram(start, model.config.mel))
    assert_close(seen[jaxspeech.HifiGanModel][1]["f0"], f0)
    with pytest.raises(ValueError, match="follows the input"):
        jaxspeech.revoice(model, audio, start_from=np.tile(start, 9), speaker=0, **helpers)


def test_a_log10_vocoder_is_known_from_the_models_config(command):
    values = yaml.safe_load(command[1].with_name("config.yaml").read_text())
    values["vocoder"]["type"] = "nsf-hifigan-log10"
    config = jaxspeech.load(command[1], values).config
    assert as_configured(config, find_vocoder(config, command[1])).mel.log10


def test_training_takes_its_units_from_the_encoder(run, project, tmp_path):
    settings = {"encoder": "vec256l9", "unit_width": 6, "encoder_source": project / "encoder"}
    recipe = tiny(
        "diffusion", tmp_path, 1, *(f"model.conditioner.{k}={v}" for k, v in settings.items())
    )
    run("prepare", *recipe)
    store = FeatureStore(tmp_path / "features")
    audio = read_audio(DATA / "format_1_glow/corpus/a.flac", 16000)
    first = random_encoder().encode(audio, 9, True)[0]
    assert_close(store.read(store.clips[0])["units"][0], first, 1e-2)
    assert "encoder_source" in run(
        "prepare", *recipe, "model.conditioner.encoder_source=null", status=1
    )


def test_griffin_lim_in_pieces_equals_the_whole(monkeypatch):
    spec = MelSpec(sample_rate=8000, n_fft=32, window=32, hop=16, bins=8, fmin=0, fmax=4000)
    mel = mel_spectrogram(tone(200, 1.5, 8000), spec)
    whole = mel_to_audio(mel, spec)
    monkeypatch.setattr(importlib.import_module("jaxspeech.audio.griffin_lim"), "_PIECE", 1)
    assert_close(mel_to_audio(mel, spec), whole)
