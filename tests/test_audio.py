import librosa
import numpy as np
import pytest
import soundfile
import soxr

from jaxspeech import audio
from jaxspeech.audio.cepstra import normalised_cepstra
from jaxspeech.audio.prosody import fill_unvoiced
from jaxspeech.errors import InputError
from tests.helpers import SPEECH, assert_close, normal, tone

SPEC = audio.MelSpec(
    sample_rate=22050, n_fft=1024, window=1024, hop=256, bins=80, fmin=0, fmax=8000
)


@pytest.fixture(scope="module")
def speech():
    return audio.read_audio(SPEECH / "wavs/synthetic-01.flac", 22050)


@pytest.mark.parametrize("spec", [SPEC, audio.MelSpec(), audio.MelSpec(window=1200, hop=300)])
def test_mel_matches_librosa(spec):
    samples = 0.1 * normal(300 * spec.hop + 77)
    padded = np.pad(samples, (spec.n_fft - spec.hop) // 2, "reflect")
    expected = librosa.feature.melspectrogram(
        y=padded,
        sr=spec.sample_rate,
        n_fft=spec.n_fft,
        win_length=spec.window,
        hop_length=spec.hop,
        center=False,
        power=1,
        n_mels=spec.bins,
        fmin=spec.fmin,
        fmax=spec.fmax,
    )
    assert_close(audio.mel_spectrogram(samples, spec), np.log(expected.T), 1e-5)


@pytest.mark.parametrize("samples", [1, 255, 256, 441, 1000, 5000])
@pytest.mark.parametrize("level", [0, 1])
def test_short_and_silent_clips_give_finite_aligned_features(samples, level):
    clip = level * tone(200, 1)[:samples]
    mel, volume = audio.mel_spectrogram(clip, SPEC), audio.track_volume(clip, SPEC)
    f0 = fill_unvoiced(audio.track_pitch(clip, SPEC))
    for feature in (mel, volume, f0, normalised_cepstra(mel, volume, SPEC, 20)):
        assert len(feature) == max(samples // 256, 1)
        assert np.isfinite(feature).all()


def test_pitch_and_volume_are_right_and_on_time():
    clip = np.concatenate([tone(110, 1), np.zeros(22050, np.float32), tone(440, 1)])
    f0, second = audio.track_pitch(clip, SPEC), 22050 / 256
    np.testing.assert_allclose(f0[5:80], 110, rtol=0.005)
    np.testing.assert_allclose(f0[180:250], 440, rtol=0.005)
    unvoiced = np.flatnonzero(f0[5:250] == 0) + 5
    assert unvoiced.mean() + 0.5 == pytest.approx(1.5 * second, abs=1)
    assert 200 < fill_unvoiced(f0)[int(1.5 * second)] < 350
    volume = audio.track_volume(clip, SPEC)
    assert volume[180:250].mean() == pytest.approx(tone(440, 1).std(), rel=0.01)
    assert not volume[90:170].any()


def test_cepstra_ignore_gain_and_pauses(speech):
    def cepstra(clip):
        return normalised_cepstra(
            audio.mel_spectrogram(clip, SPEC), audio.track_volume(clip, SPEC), SPEC, 20
        )

    plain = cepstra(speech)[:-4]
    changed = cepstra(np.pad(3 * speech, (0, 10 * 22050)))[: len(plain)]
    assert np.abs(changed - plain).mean() < 0.02


def test_cepstra_do_not_reveal_the_pitch():
    def cepstra(hz):
        """Of a buzz with the same envelope and mean magnitude at any pitch, between two noises."""
        harmonics = np.arange(hz, 8000, hz)[:, None]
        phases = 2 * np.pi * harmonics * np.arange(11025) / 22050
        buzz = (hz * 1e-5 * np.cos(phases + harmonics**2)).sum(axis=0)
        noise = 0.01 * normal(11025)
        clip = np.concatenate([noise, buzz, np.convolve(noise, np.ones(5), "same")])
        mel, volume = audio.mel_spectrogram(clip, SPEC), audio.track_volume(clip, SPEC)
        return normalised_cepstra(mel, volume, SPEC, 20)[50:80].mean(axis=0)

    assert np.abs(cepstra(200) - cepstra(380))[10:].max() < 0.2


def test_griffin_lim_inverts_the_mel_and_ignores_padding(speech):
    mel = audio.mel_spectrogram(speech, SPEC)[:128]
    alone = audio.mel_to_audio(mel[:100], SPEC)
    assert np.abs(audio.mel_spectrogram(alone, SPEC) - mel[:100]).mean() < 0.15
    batch = np.asarray(audio.griffin_lim(np.stack([mel[::-1], mel]), SPEC, np.array([128, 100])))
    assert_close(batch[1, : 100 * 256], alone, 1e-2)
    assert not batch[1, 100 * 256 :].any()


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels"),
    [
        ("a.wav", "PCM_24", 22050, 1),
        ("a.wav", "FLOAT", 22050, 2),
        ("a.FLAC", "PCM_16", 22050, 1),
        ("a.aiff", "PCM_32", 48000, 2),
    ],
)
def test_sample_formats_give_the_same_features(speech, tmp_path, name, subtype, rate, channels):
    saved = soxr.resample(speech, 22050, rate)[:, None].repeat(channels, axis=1)
    soundfile.write(tmp_path / name, saved, rate, subtype)
    mel = audio.mel_spectrogram(audio.read_audio(tmp_path / name, 22050), SPEC)
    assert np.abs(mel - audio.mel_spectrogram(speech, SPEC)).mean() < 0.01


def test_bad_sound_files(tmp_path):
    (tmp_path / "text.wav").write_text("not sound")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 22050)
    soundfile.write(tmp_path / "nan.wav", np.full(9, np.nan), 22050, "FLOAT")
    for name, message in {"text": "cannot be read", "empty": "no samples", "nan": "NaN"}.items():
        with pytest.raises(InputError, match=f"{name}.wav .*{message}"):
            audio.read_audio(tmp_path / f"{name}.wav", 22050)


def test_loud_audio_is_turned_down_not_clipped(tmp_path):
    loud = 10 * tone(200, 0.1)
    audio.write_audio(tmp_path / "a.wav", loud, 22050)
    assert_close(audio.read_audio(tmp_path / "a.wav", 22050), loud / np.abs(loud).max())


def test_a_mel_is_true_float32_when_lowered_for_a_tpu():
    traced = audio.log_mel.trace(np.zeros((1, 4096), np.float32), audio.MelSpec())
    lines = traced.lower(lowering_platforms=("tpu",)).as_text().splitlines()
    (product,) = (line for line in lines if "dot_general" in line)
    assert "HIGHEST" in product
