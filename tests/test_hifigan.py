import dataclasses
import json

import jax
import numpy as np
import pytest
import soundfile

import jaxspeech
from jaxspeech.audio import mel_spectrogram, write_audio
from jaxspeech.errors import CheckpointError, ConfigError, InputError
from jaxspeech.models.hifigan import chunks
from jaxspeech.models.hifigan.config import HifiGanConfig
from jaxspeech.ops import windows
from tests.helpers import DATA, Reference, assert_close, normal, tone


@pytest.fixture(scope="module")
def v3():
    return Reference("hifigan_v3", "generator", "config.json")


def test_upstream_output_whole_and_item_by_item(hifigan):
    io = hifigan.io
    assert_close(hifigan.model.generate(io["mel"]).audio, io["audio"])
    mel = io["mel"].copy()
    mel[np.arange(mel.shape[1]) >= io["mel_lengths"][:, None]] = np.nan
    result = hifigan.model.generate(mel, lengths=io["mel_lengths"])
    assert_close(result.audio, io["audio_unpadded"])
    assert (result.lengths.tolist(), result.sample_rate) == (
        (256 * io["mel_lengths"]).tolist(),
        22050,
    )


def test_type_2_blocks_and_the_pure_module(v3):
    assert_close(jax.jit(v3.apply)(v3.io["mel"]), v3.io["audio"])


def test_transformers_layout_takes_a_natural_log_mel_too():
    reference = Reference("speecht5_hifigan", "model.safetensors", "config.json")
    model, io = reference.model, reference.io
    assert_close(model.generate(io["mel"]).audio, io["audio"])
    natural = dataclasses.replace(model.mel, log10=False)
    assert_close(model.generate(io["mel"] * np.log(10), spec=natural).audio, io["audio"])


@pytest.mark.parametrize(
    ("changes", "parameters"),
    [
        ({}, 13.93),
        ({"channels": 128}, 0.93),
        (
            {
                "channels": 256,
                "upsample_rates": (8, 8, 4),
                "upsample_widths": (16, 16, 8),
                "block_type": 2,
                "block_widths": (3, 5, 7),
                "block_dilations": ((1, 2), (2, 6), (3, 12)),
            },
            1.46,
        ),
    ],
)
def test_published_sizes(changes, parameters):
    shapes = jaxspeech.HifiGanModel.param_shapes(HifiGanConfig(**changes))
    assert round(sum(leaf.size for leaf in jax.tree.leaves(shapes)) / 1e6, 2) == parameters


@pytest.mark.parametrize("case", ["hifigan", "v3"])
def test_chunks_and_windows_leave_no_seams(case, request, monkeypatch):
    reference, mel = request.getfixturevalue(case), 2 * normal(2, 301, 80) - 4
    lengths = np.array([301, 97])
    monkeypatch.setattr(windows, "_CACHED_VALUES", 1 << 30)
    whole = jax.jit(reference.apply)(mel, np.arange(301) < lengths[:, None])
    monkeypatch.setattr(windows, "_CACHED_VALUES", 1)
    monkeypatch.setattr(windows, "_LEAST_REACHES", 8)
    monkeypatch.setattr(chunks, "CHUNK", 96)
    assert_close(reference.model.generate(mel, lengths=lengths).audio, whole, 1e-5)


def test_another_kind_of_mel_is_refused_by_field(hifigan, vakyansh):
    with pytest.raises(InputError, match=r"fmax = 7600.*fmax = 8000"):
        hifigan.model.generate(hifigan.io["mel"], spec=vakyansh.model.config.mel)
    with pytest.raises(InputError, match="bins=80"):
        hifigan.model.generate(hifigan.io["mel"].swapaxes(1, 2))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"upsample_initial_channel": 512}, ConfigError, "upsample_initial_channel is 512.*48"),
        ({"num_mels": 100}, ConfigError, "num_mels is 100.*80"),
        ({"resblock": "2"}, ConfigError, "resblock is '2'.*1"),
        ({"hop_size": 300}, ConfigError, "multiply to 256, but the hop is 300"),
        ({"resblock_dilation_sizes": [[1, 3]] * 3}, CheckpointError, "convs1.2"),
    ],
)
def test_a_config_of_another_model_is_refused(hifigan, changes, error, message):
    with pytest.raises(error, match=message):
        jaxspeech.load(hifigan.checkpoint, json.loads(hifigan.config.read_text()) | changes)


def test_vocode(run, v3, tmp_path):
    model, out = tmp_path / "model", tmp_path / "out.wav"
    run("convert", v3.checkpoint, model)
    mel = v3.io["mel"][0]
    for array, options in ((mel, ()), (mel.T[None], ()), (mel / np.log(10), ("--log", "log10"))):
        np.save(tmp_path / "mel.npy", array)
        run("vocode", model, tmp_path / "mel.npy", "-o", out, *options)
        np.testing.assert_allclose(soundfile.read(out)[0], v3.io["audio"][0], atol=1e-4)

    write_audio(tmp_path / "in.wav", tone(200, 0.3), 22050)
    run("vocode", model, tmp_path / "in.wav", "-o", out)
    recording = soundfile.read(tmp_path / "in.wav", dtype="float32")[0]
    expected = v3.model.generate(mel_spectrogram(recording, v3.model.mel)[None]).audio[0]
    assert len(soundfile.read(out)[0]) == len(recording)
    np.testing.assert_allclose(soundfile.read(out)[0][:2000], expected[:2000], atol=1e-4)


def test_mistakes_in_commands(run, v3, tmp_path):
    mel, out = tmp_path / "mel.npy", tmp_path / "out.wav"
    np.save(mel, normal(20, 128))
    assert "80 bins" in run("vocode", v3.checkpoint, mel, "-o", out, status=1)
    assert "diffusion model" in run("vocode", DATA / "format_1", mel, "-o", out, status=1)
    assert "cannot read text" in run("speak", v3.checkpoint, "Hi", "-o", out, status=1)
    assert "cannot revoice" in run("revoice", v3.checkpoint, mel, "-o", out, status=1)
    recipe = tmp_path / "recipe.yaml"
    sections = "data: {path: x}\nmodel: {family: hifigan}\ntrain: {steps: 1, batch_size: 1}"
    recipe.write_text(f"run_dir: {tmp_path}/run\n{sections}")
    assert "cannot train" in run("train", recipe, status=1)
    assert not out.exists()


def test_revoice_takes_a_vocoder(run, v3, tmp_path):
    write_audio(tmp_path / "in.wav", tone(200, 0.3), 22050)
    command = "revoice", DATA / "format_1", tmp_path / "in.wav", "--speaker", "ann", "-o"
    run(*command, tmp_path / "plain.wav")
    run(*command, tmp_path / "neural.wav", "--vocoder", v3.checkpoint)
    plain, neural = (soundfile.read(tmp_path / f"{name}.wav")[0] for name in ("plain", "neural"))
    assert plain.shape == neural.shape and not np.allclose(plain, neural, atol=0.01)


def test_format_1_opens(v3):
    model = jaxspeech.load(DATA / "format_1_hifigan")
    assert_close(model.generate(v3.io["mel"]).audio, v3.io["audio"])
