import subprocess
import sys

import numpy as np
import pytest
import soundfile

import jaxspeech
from jaxspeech.audio import write_audio
from jaxspeech.models.diffusion.model import DiffusionModel
from tests.helpers import DATA, assert_same_params, normal, tone

RUN = DATA / "format_1"


@pytest.fixture
def recording(tmp_path):
    write_audio(tmp_path / "in.flac", np.pad(tone(200, 0.5, 44100), (0, 22001)), 44100)
    return tmp_path / "in.flac"


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "jaxspeech", "revoice", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--speaker" in result.stdout
    assert "jaxspeech.cli" in imported
    assert not imported & {"jax", "numpy", "librosa", "pydantic"}


def test_convert_and_info(run, sovits, tmp_path):
    printed = run("convert", sovits.checkpoint, tmp_path / "voice")
    for fact in ("so-vits-svc, step 2000", "4 layers x 32 channels", "alto, bass, tenor"):
        assert fact in printed
        assert fact in run("info", tmp_path / "voice")
    assert_same_params(jaxspeech.load(tmp_path / "voice").params, sovits.model.params)
    assert "--overwrite" in run("convert", sovits.checkpoint, tmp_path / "voice", status=1)
    run("convert", sovits.checkpoint, tmp_path / "voice", "--overwrite")
    assert "No such" in run("convert", tmp_path / "absent.pt", tmp_path / "other", status=1)
    assert not (tmp_path / "other").exists()


def test_info_on_a_recipe(run):
    assert "30 layers x 512 channels" in run("info", "diffusion-44k", "model.network.layers=30")


def test_prepare(run, tmp_path):
    assert "Clips: 14" in run("prepare", "demo", f"run_dir={tmp_path}")


def test_revoice_shifts_the_key_and_keeps_length_and_silence(run, recording, tmp_path, monkeypatch):
    generate, calls = DiffusionModel.generate, []

    def spy(self, units, f0, volume, **options):
        calls.append((f0, options["speaker"]))
        return generate(self, units, f0, volume, **options)

    monkeypatch.setattr(DiffusionModel, "generate", spy)
    run(
        "revoice",
        RUN,
        recording,
        "-o",
        tmp_path / "out.wav",
        "--key",
        -12,
        "--speaker",
        "ann=0.5,1=0.5",
    )
    [(f0, speaker)] = calls
    assert np.median(f0[0, :40]) == pytest.approx(100, rel=0.01)
    assert speaker == {"ann": 0.5, 1: 0.5}
    audio, rate = soundfile.read(tmp_path / "out.wav")
    assert rate == 22050
    assert len(audio) == pytest.approx(44051 / 2, abs=0.5)
    assert audio[:11000].std() > 1e-3
    assert np.abs(audio[15000:]).max() < 1e-3


def test_revoice_with_an_imported_model_needs_its_units(run, ddsp, recording, tmp_path):
    command = ["revoice", ddsp.checkpoint, recording, "-o", tmp_path / "out.wav", "--k-step", 20]
    assert "contentvec768l12" in run(*command, status=1)
    np.save(tmp_path / "units.npy", normal(50, 12))
    command += ["--units", tmp_path / "units.npy"]
    assert "Unknown speaker '0'" in run(*command, "--speaker", 0, status=1)
    run(*command, "--speaker", 4)
    assert soundfile.info(tmp_path / "out.wav").frames == 44051


def test_revoice_mistakes(run, recording, tmp_path):
    command = ["revoice", RUN, recording, "-o", tmp_path / "out.wav"]
    assert "ann, bob" in run(*command, "--speaker", "cy", status=1)
    assert "Cannot read the mix" in run(*command, "--speaker", "ann=much", status=1)
    assert "semitones" in run(*command, "--key", "nan", status=1)
    assert "is the input" in run(*command, "-o", recording, status=1)
    assert "End it in .wav" in run(*command, "-o", tmp_path / "out", status=1)
    assert list(tmp_path.iterdir()) == [recording]
