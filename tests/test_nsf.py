"""NSF-HiFiGAN."""

import numpy as np
import pytest

from jaxspeech.audio import mel_spectrogram, read_audio, write_audio
from jaxspeech.errors import InputError
from jaxspeech.models.hifigan import chunks
from jaxspeech.models.hifigan.source import frame_phases, harmonic_waves
from tests.helpers import DATA, Reference, assert_close, normal, tone


@pytest.fixture(scope="module")
def nsf():
    return Reference("nsf_hifigan", "model", "config.json")


def test_upstreams_sound_and_mel(nsf):
    io, noise = nsf.io, nsf.io["source_noise"]
    for name, given in {
        "audio": {"noise": 0 * noise},
        "audio_noise": {"noise": noise},
        "audio_noise_phase": {"noise": noise, "phase": io["phase"]},
    }.items():
        assert_close(
            nsf.model.generate(io["mel"], io["f0"][..., 0], **given).audio, io[name][..., 0]
        )
    assert_close(mel_spectrogram(io["signal"][0, :, 0], nsf.model.mel), io["signal_mel"][0])


def test_the_phase_is_right_after_ten_minutes(nsf):
    spec, frames = nsf.model.mel, 600 * 44100 // 512
    f0 = np.random.default_rng(0).uniform(80, 1000, (1, frames)).astype(np.float32)
    phases = frame_phases(f0, spec, np.zeros((1, 9)))
    waves = harmonic_waves(f0[:, -1:], phases[:, -1:], np.zeros((1, 1, 512, 9)), spec)
    cycles = np.cumsum(f0[0].astype(float).repeat(512) / 44100)[-512:, None] * np.arange(1, 10)
    assert_close(waves[0, 0], 0.1 * np.sin(2 * np.pi * cycles), 1e-3)


def test_an_item_is_the_same_alone_and_in_a_chunked_batch(nsf, monkeypatch):
    mel, f0 = normal(2, 90, 24) - 4, (200 * normal(2, 90)).clip(0)
    alone = nsf.model.generate(mel[1:], f0[1:], seed=5).audio[0]
    monkeypatch.setattr(chunks, "CHUNK", 64)
    both = nsf.model.generate(mel, f0, lengths=[13, 90], seed=[4, 5]).audio
    assert_close(both[1], alone, 1e-5)
    assert np.abs(nsf.model.generate(mel[1:], f0[1:], seed=6).audio[0] - alone).max() > 1e-2


def test_commands_and_mistakes(nsf, hifigan, run, tmp_path):
    out, mel, f0 = tmp_path / "out.wav", nsf.io["mel"][:1], nsf.io["f0"][:1, :, 0]
    write_audio(tmp_path / "in.wav", tone(200, 0.1, 44100), 44100)
    run("vocode", nsf.checkpoint, tmp_path / "in.wav", "-o", out)
    assert len(read_audio(out, 44100)) == 4410

    np.save(tmp_path / "mel.npy", mel)
    np.save(tmp_path / "f0.npy", f0[0])
    assert "f0 is missing" in run(
        "vocode", nsf.checkpoint, tmp_path / "mel.npy", "-o", out, status=1
    )
    run("vocode", nsf.checkpoint, tmp_path / "mel.npy", "--f0", tmp_path / "f0.npy", "-o", out)
    assert_close(read_audio(out, 44100), nsf.model.generate(mel, f0).audio[0], 1e-3)
    with pytest.raises(InputError, match="takes no f0"):
        hifigan.model.generate(hifigan.io["mel"], f0)
    speak = "speak", DATA / "format_1_glow/run", "Hi", "--speaker", "bob", "-o", out
    assert "vocoder" in run(*speak, "--vocoder", nsf.checkpoint, status=1)
