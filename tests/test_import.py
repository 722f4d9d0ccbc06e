"""Importing the diffusion family, and model folders."""

import json
import pickle
import shutil

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import yaml

import jaxspeech
from jaxspeech.errors import CheckpointError, ConfigError, InputError
from jaxspeech.interop.checkpoint import read_checkpoint
from jaxspeech.sampling import Schedule
from tests.helpers import assert_close, assert_same_params


@pytest.fixture
def load(tmp_path):
    """Saves tensors, and loads them with a config."""

    def save_and_load(tensors, config=None):
        (tmp_path / "model.pt").write_bytes(pickle.dumps(tensors))
        return jaxspeech.load(tmp_path / "model.pt", config=config)

    return save_and_load


def tensors_of(reference):
    return read_checkpoint(reference.checkpoint).tensors


def config_of(reference, **sections):
    config = yaml.safe_load(reference.config.read_text())
    return config | {name: config.get(name, {}) | values for name, values in sections.items()}


def bare_tensors(reference):
    tensors = tensors_of(reference).items()
    return {name.removeprefix("decoder."): t for name, t in tensors if name.startswith("decoder.")}


def test_speakers_are_numbered_as_their_project_does(sovits, ddsp):
    assert sovits.model.config.conditioner.speakers == ("alto", "bass", "tenor")
    by_id = ddsp.generate(speaker=[str(number) for number in ddsp.io["upstream_spk_id"]])
    np.testing.assert_array_equal(by_id.mel, ddsp.generate().mel)


@pytest.mark.parametrize(
    ("case", "infer", "sampler"),
    [
        ("sovits", {"method": "dpm-solver"}, "dpm-solver-multistep"),
        ("sovits", {"method": "dpm-solver++"}, "dpm-solver++"),
        ("ddsp", {"method": "dpm-solver"}, "dpm-solver++"),
        ("ddsp", {"method": "pndm"}, "plms"),
        ("ddsp", {"method": None}, "ddpm"),
        ("ddsp", {"speedup": 1}, "ddpm"),
    ],
)
def test_sampler_names_are_translated_by_origin(request, case, infer, sampler):
    reference = request.getfixturevalue(case)
    model = jaxspeech.load(reference.checkpoint, config=config_of(reference, infer=infer))
    assert model.config.sampling.sampler == sampler


def test_a_bare_diffusion_takes_any_condition(sovits, load):
    model, io = load(bare_tensors(sovits)), sovits.io
    result = model.generate(condition=io["cond"], noise=io["noise"], sampler="plms", speedup=10)
    assert_close(result.mel, io["mel_plms"])
    with pytest.raises(InputError, match="no conditioner"):
        model.generate(**sovits.inputs)


def test_schedule_and_range_come_from_the_tensors(sovits, load):
    low = np.linspace(-8, -5, 24, dtype=np.float32)
    tensors = bare_tensors(sovits) | {"spec_min": low[None, None]}
    model = load(
        tensors | {"betas": Schedule.linear(100, 0.06).betas}, {"dilation_cycle_length": 4}
    )
    process = model.config.diffusion
    assert (process.max_beta, process.spec_min, process.spec_max) == (0.06, tuple(low.tolist()), 2)
    assert model.config.network.dilation_cycle == 4
    assert (
        load(tensors | {"betas": Schedule.cosine(100).betas}).config.diffusion.schedule == "cosine"
    )
    with pytest.raises(CheckpointError, match="neither the linear"):
        load(tensors | {"betas": np.geomspace(1e-4, 0.02, 100)})


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_keeps_the_exact_schedule(ddsp, tmp_path, dtype):
    halved = {name: tensor.astype(dtype) for name, tensor in tensors_of(ddsp).items()}
    safetensors.numpy.save_file(halved, tmp_path / "model.safetensors")
    model = jaxspeech.load(tmp_path / "model.safetensors", config=ddsp.config)
    assert model.config.diffusion == ddsp.model.config.diffusion


def test_diffusion_svc_bundle_with_a_speaker_encoder(ddsp, load):
    tensors = tensors_of(ddsp)
    tensors["spk_embed.weight"] = tensors["spk_embed.weight"].T
    config = config_of(ddsp, model={"use_speaker_encoder": True, "k_step_max": 100})
    model = load({"diff_model": {"model": tensors}, "diff_config_dict": config, "naive_model": {}})
    assert model.config.origin.project == "Diffusion-SVC"
    inputs = ddsp.inputs | {"speaker": None, "speaker_embedding": np.eye(4)[ddsp.io["speaker"]]}
    result = model.generate(**inputs, mel=ddsp.io["ref_mel"], noise=ddsp.io["noise"])
    assert_close(result.mel, ddsp.io["mel_shallow_dpm_solver_pp"])


def test_a_single_speaker_model_needs_no_speaker(ddsp, load):
    tensors = tensors_of(ddsp)
    tensors["f0_embed.bias"] = tensors["f0_embed.bias"] + tensors.pop("spk_embed.weight")[2]
    model = load(tensors, config_of(ddsp, model={"n_spk": 1}))
    assert_close(
        model.generate(**ddsp.inputs | {"speaker": None}).mel, ddsp.generate(speaker=2).mel
    )


def test_the_mel_band_comes_from_the_vocoder_config(ddsp, load, tmp_path):
    vocoder = {"sampling_rate": 44100, "hop_size": 512, "num_mels": 24, "fmin": 0, "fmax": 9000}
    path = tmp_path / "pretrain/nsf_hifigan/config.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(vocoder | {"n_fft": 4096, "win_size": 4096}))
    mel = load(tensors_of(ddsp), ddsp.config).config.mel
    assert (mel.n_fft, mel.fmin, mel.fmax) == (4096, 0, 9000)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"data": {"encoder_out_channels": 1280}}, "data.encoder_out_channels is 1280.* have 20"),
        ({"model": {"n_layers": 20}}, "model.n_layers is 20.* have 4"),
        ({"model": {"n_spk": 1}}, "model.n_spk is 1.* have 3"),
        ({"model": {"timesteps": 1000}}, "model.timesteps is 1000.* have 100"),
        ({"model": {"type": "DiffusionNew"}}, "is a DiffusionNew model"),
        ({"model": {"type": "Naive"}}, "is a Naive model"),
        ({"data": {"sampling_rate": None}}, "has no data.sampling_rate"),
        ({"infer": {"method": "pdnm"}}, "infer.method is 'pdnm'.*pndm"),
        ({"spk": {"soprano": 3}}, "'soprano' row 3"),
    ],
)
def test_a_config_that_does_not_fit(sovits, sections, message):
    with pytest.raises((ConfigError, CheckpointError), match=message):
        jaxspeech.load(sovits.checkpoint, config=config_of(sovits, **sections))


def test_each_missing_tensor_is_named(ddsp, load):
    tensors = tensors_of(ddsp)
    for name in tensors:
        if "alphas" not in name and "posterior" not in name:  # These follow from the betas.
            with pytest.raises(CheckpointError, match=f"missing the tensors {name}"):
                load({key: value for key, value in tensors.items() if key != name}, ddsp.config)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"extra.weight": np.zeros(3)}, "no place for: extra.weight"),
        ({"f0_embed.bias": np.zeros(3)}, r"f0_embed.bias has shape \[3\].*\[16\]"),
        ({"f0_embed.bias": np.full(16, np.nan)}, "f0_embed.bias holds NaN"),
        ({"diff_model.betas": np.zeros(3)}, "DiffusionNew"),
    ],
)
def test_tensors_that_do_not_fit(sovits, load, changes, message):
    with pytest.raises(CheckpointError, match=message):
        load(tensors_of(sovits) | changes, sovits.config)


def test_missing_config_and_foreign_model(sovits, load, tmp_path):
    with pytest.raises(ConfigError, match=r"no config\.yaml beside.*--config"):
        jaxspeech.load(shutil.copy(sovits.checkpoint, tmp_path))
    with pytest.raises(CheckpointError, match=r"not a model that jaxspeech knows.*fc\.weight"):
        load({"fc.weight": np.zeros((2, 2))})
    with pytest.raises(CheckpointError, match=r"Name one checkpoint in it: .*model_2000\.pt"):
        jaxspeech.load(tmp_path)


def test_model_folder_round_trip(sovits, tmp_path):
    sovits.model.save(tmp_path / "new/voice")
    model = jaxspeech.load(tmp_path / "new/voice")
    assert model.config == sovits.model.config
    assert_same_params(model.params, sovits.model.params)


def test_saving_destroys_nothing_unasked(sovits, ddsp, tmp_path):
    folder = tmp_path / "voice"
    sovits.model.save(folder)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already holds a model"):
        ddsp.model.save(folder)
    for other in (tmp_path, folder / "notes.txt"):
        with pytest.raises(InputError, match="not a model folder"):
            ddsp.model.save(other, overwrite=True)
    ddsp.model.save(folder, overwrite=True)
    assert jaxspeech.load(folder).config == ddsp.model.config
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_failed_save_leaves_things_as_they_were(sovits, ddsp, tmp_path, monkeypatch):
    def fill_the_disk(*_):
        raise OSError("No space left on device")

    sovits.model.save(tmp_path / "old")
    monkeypatch.setattr("jaxspeech.storage.write_json", fill_the_disk)
    for name in ("old", "new"):
        with pytest.raises(OSError, match="No space"):
            ddsp.model.save(tmp_path / name, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["old"]
    assert_same_params(jaxspeech.load(tmp_path / "old").params, sovits.model.params)


def test_damaged_or_newer_model_folder(sovits, tmp_path):
    sovits.model.save(tmp_path)
    weights, manifest = tmp_path / "weights.safetensors", tmp_path / "model.json"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(CheckpointError, match="truncated"):
        jaxspeech.load(tmp_path)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(CheckpointError, match=r"format version 99.*upgrade"):
        jaxspeech.load(tmp_path)
