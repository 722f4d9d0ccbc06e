"""Piper's voices, and models on the hub."""

import itertools
import json
import shutil
import sys

import jax
import numpy as np
import pytest
import soxr

import jaxspeech
from jaxspeech.audio import read_audio
from jaxspeech.errors import CheckpointError, ConfigError, UserError
from jaxspeech.interop import hub
from jaxspeech.text import phonemes
from tests.helpers import DATA, Reference, assert_close, assert_same_params


@pytest.fixture(scope="module")
def piper():
    return Reference("piper", "voice.onnx", "voice.onnx.json")


def test_without_noise_each_item_is_onnx_runtimes(piper):
    io, quiet = piper.io, {"noise_scale": 0, "noise_w": 0, "length_scale": 1.3}
    result = piper.model.generate(
        None, ["cy", "ann"], tokens=io["tokens"], lengths=io["lengths"], **quiet
    )
    assert result.lengths.tolist() == io["audio_lengths"].tolist()
    assert_close(result.audio, io["audio"])


def test_with_noise_the_module_is_pipers(piper):
    io = piper.io
    given = (
        io["tokens"][:1],
        io["lengths"][:1],
        io["duration_noise"],
        io["noise"],
        io["speaker"][:1],
    )
    assert_close(jax.jit(piper.apply)(*given)[0], io["noisy_audio"])


def test_an_item_with_its_own_seed_is_the_same_in_any_batch(piper):
    both = piper.model.generate(["Hi ho, hi.", "Ho"], "bob", seed=[1, 2])
    alone, other = (piper.model.generate("Ho", "bob", seed=seed) for seed in (2, 3))
    assert_close(both.audio[1, : both.lengths[1]], alone.audio[0], 1e-5)
    assert alone.durations.tolist() != other.durations.tolist()


def test_text_becomes_pipers_ids(piper):
    table = dict(piper.model.config.text.ids)
    assert piper.model.tokenizer("Hi.\0").ids == [table[each][0] for each in "^_h_ˈ_a_ɪ_._$"]  # noqa: RUF001
    assert piper.model.tokenizer("he").dropped == ["i", "ː"]  # noqa: RUF001


def test_speak_and_a_stored_voice(piper, run, tmp_path):
    run("convert", piper.checkpoint, tmp_path / "voice")
    assert_same_params(jaxspeech.load(tmp_path / "voice").params, piper.model.params)
    speak = "speak", tmp_path / "voice", "--speaker", "bob", "-o", tmp_path / "a.wav"
    run(*speak, "Ho", "--noise-w", 0.5)
    expected = piper.model.generate("Ho", "bob", noise_w=0.5).audio[0]
    assert_close(read_audio(tmp_path / "a.wav", 8000), expected, 1e-3)
    assert "it has no words" in run(*speak, "...", status=1)
    assert "makes its own sound" in run(
        *speak, "Ho", "--vocoder", DATA / "format_1_hifigan", status=1
    )


def test_bad_files_are_named(piper, tmp_path):
    values = json.loads(piper.config.read_text(encoding="utf-8"))
    for message, changes in {
        "num_speakers is 2": {"num_speakers": 2},
        "spells by pinyin": {"phoneme_type": "pinyin"},
        "beyond the model's 12": {"phoneme_id_map": values["phoneme_id_map"] | {"z": [12]}},
        "espeak_voice": {"espeak": {"voice": "../../voice"}},
    }.items():
        with pytest.raises(ConfigError, match=message):
            jaxspeech.load(piper.checkpoint, values | changes)
    with pytest.raises(ConfigError, match="eSpeak has no voice"):
        jaxspeech.load(piper.checkpoint, values | {"espeak": {"voice": "qqq"}}).tokenizer("a")
    with pytest.raises(ConfigError, match=r"no voice\.onnx\.json beside"):
        jaxspeech.load(shutil.copy(piper.checkpoint, tmp_path))
    (tmp_path / "voice.onnx").write_bytes(piper.checkpoint.read_bytes()[:5000])
    with pytest.raises(CheckpointError, match="truncated"):
        jaxspeech.load(tmp_path / "voice.onnx")


@pytest.mark.parametrize(
    ("module", "source", "extra"),
    [
        ("onnx", DATA / "piper/voice.onnx", "piper"),
        ("piper.phonemize_espeak", DATA / "piper/voice.onnx", "piper"),
        ("huggingface_hub", "piper:en_US-ljspeech-medium", "piper"),
        ("huggingface_hub", "hf://owner/repo", "hub"),
    ],
)
def test_a_missing_extra_is_named(module, source, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    phonemes._espeak.cache_clear()
    with pytest.raises(UserError, match=rf'pip install "\.\[{extra}\]"'):
        jaxspeech.load(source).tokenizer("Hi")


def test_an_unreachable_hub_gives_one_message(run, monkeypatch):
    def unreachable(*arguments, **options):
        raise ConnectionError("no route\nto host")

    monkeypatch.setattr("huggingface_hub.snapshot_download", unreachable)
    assert "could not be downloaded (no route to host)" in run("info", "hf://a/b/c.pt", status=1)
    assert "such as piper:en_US" in run("info", "piper:amy", status=1)
    assert "not of the form" in run("info", "hf://a/../b", status=1)


def downloaded(source):
    try:
        return hub.download(source)
    except CheckpointError as error:
        pytest.skip(f"The hub cannot be reached: {error}")


@pytest.mark.download
def test_a_published_voice_is_onnx_runtimes():
    import onnxruntime

    path = downloaded("piper:en_US-ljspeech-medium")
    model = jaxspeech.load(path)
    ids = np.array([model.tokenizer("Hello there.").ids])
    given = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
    expected = onnxruntime.InferenceSession(path).run(None, given)[0].reshape(1, -1)
    assert_close(model.generate(tokens=ids, noise_scale=0, noise_w=0).audio, expected, 1e-3)


@pytest.mark.download
def test_a_published_encoder_hears_the_words():
    import safetensors

    folder = downloaded("hf://facebook/wav2vec2-base-960h")
    voice = jaxspeech.load(downloaded("piper:en_US-ljspeech-medium"))
    sound = voice.generate("Hello there.", noise_scale=0, noise_w=0).audio[0]
    units = jaxspeech.load(folder).encode(soxr.resample(sound, voice.sample_rate, 16000))
    with safetensors.safe_open(folder / "model.safetensors", "np") as file:
        best = (
            units @ file.get_tensor("lm_head.weight").T + file.get_tensor("lm_head.bias")
        ).argmax(1)
    letters = "---- ETAONIHSRDLUMWCFGYPBVK'XJQZ"
    heard = "".join(letters[i] for i, _ in itertools.groupby(best)).replace("-", "")
    assert heard.split()[-1] == "THERE"
