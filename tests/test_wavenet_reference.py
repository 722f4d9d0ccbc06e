"""Parakeet's and r9y9's numbers, from their checkpoints."""

import functools
import json
import pickle
import shutil

import jax
import numpy as np
import optax
import pytest
import yaml

import jaxspeech
from jaxspeech.errors import ConfigError, InputError
from jaxspeech.interop.checkpoint import read_checkpoint
from jaxspeech.models.wavenet import coding, distributions
from jaxspeech.models.wavenet.config import WaveNetConfig
from jaxspeech.models.wavenet.features import analyse
from jaxspeech.models.wavenet.stepper import initial_state
from tests.helpers import DATA, Reference, assert_close, assert_same_params

PARAKEET = ["wavenet_mog", "wavenet_softmax"]
R9Y9 = ["r9y9_old", "r9y9_old_classes", "r9y9_new", "r9y9_new_classes", "r9y9_new_mulaw"]


@functools.cache
def case(name):
    checkpoint = next((DATA / name).glob("*step*"))
    return Reference(name, checkpoint.name, "hparams.json" if name in R9Y9 else "config.yaml")


def stepped(reference, audio, condition, first=None):
    """The outputs that predict each of `audio`, when `first` comes before it."""
    state = initial_state(reference.model.config, len(audio))
    state = state if first is None else state._replace(signal=first)
    stepper = jax.jit(lambda: reference.apply(method="stepper"))()
    return jax.jit(type(stepper).follow)(stepper, state, condition, None, audio)[1]


@pytest.mark.parametrize("name", [*PARAKEET, "wavenet_v01"])
def test_parakeet_teacher_forcing(name):
    io = case(name).io
    assert_close(jax.jit(case(name).apply)(io["audio"], io["mel"], io["audio_start"]), io["output"])


@pytest.mark.parametrize("name", PARAKEET)
def test_parakeet_loss_and_gradient(name):
    model, io = case(name).model, case(name).io

    def loss(params):
        module = model.module.bind({"params": params})
        return module.loss(io["audio"], io["mel"], io["audio_start"]), module.upsample(io["mel"])

    (value, condition), gradients = jax.jit(jax.value_and_grad(loss, has_aux=True))(model.params)
    assert_close(condition, io["condition"])
    assert_close(value, io["loss"])
    assert_close(optax.tree.norm(gradients), io["grad_norm"])
    assert model.config.network.receptive_field == io["context_size"]


@pytest.mark.parametrize("name", PARAKEET)
def test_parakeet_stepping(name):
    io, given = case(name).io, case(name).io["step_input"]
    outputs = stepped(case(name), np.roll(given, -1, axis=1), io["step_condition"], given[:, 0])
    assert_close(outputs, io["step_output"])
    assert_close(stepped(case(name), io["infer_audio"], io["condition"]), io["infer_output"])


def test_linear_classes():
    config, io = case("wavenet_softmax").model.config.output, case("wavenet_softmax").io
    np.testing.assert_array_equal(coding.quantise(config, io["audio"]), io["quantized"])
    assert_close(coding.dequantise(config, io["quantized"]), io["dequantized"], 1e-6)


def test_the_loss_goes_on_rising_where_upstreams_saturates():
    config, io = case("wavenet_mog").model.config, case("wavenet_mog").io
    scores = distributions.log_likelihood(config.output, io["edge_output"], io["edge_target"])
    scores = np.asarray(scores)[:, config.network.receptive_field :]
    assert_close(-np.logaddexp(scores, np.log(1e-9)).mean(), io["edge_loss"])
    assert np.isfinite(scores).all() and scores.min() < 10 * np.log(1e-9)


@pytest.mark.parametrize(
    ("name", "prefix"),
    [(name, "prep") for name in (*PARAKEET, "r9y9_old")] + [("wavenet_mog", "prep_default")],
)
def test_audio_and_mel_of_a_recording(name, prefix):
    io, signal = case(name).io, case(name).io[f"{prefix}_signal"][0]
    analysis = analyse(signal, case(name).model.config if prefix == "prep" else WaveNetConfig())
    assert_close(analysis.audio, io[f"{prefix}_audio"][0])
    assert_close(analysis.mel, io[f"{prefix}_mel"][0])
    assert_close(analysis.as_recorded(analysis.audio), signal, 1e-6)


@pytest.mark.parametrize("name", R9Y9)
def test_r9y9_teacher_forcing_and_loss(name):
    io = case(name).io
    given = io["audio"], io.get("mel"), None, io.get("speaker")
    assert_close(jax.jit(case(name).apply)(*given), io["output"])
    assert_close(jax.jit(functools.partial(case(name).apply, method="loss"))(*given), io["loss"])


@pytest.mark.parametrize("name", R9Y9)
def test_r9y9_generation_without_noise(name):
    io, expected = case(name).io, case(name).io["greedy_audio"]
    given = {"mel": io["mel"]} if "mel" in io else {"lengths": [expected.shape[1]] * 2}
    result = case(name).model.generate(**given, speaker=io.get("speaker"), temperature=0)
    assert_close(result.audio, expected.clip(-1, 1))


def test_a_standardised_mel_needs_its_statistics():
    reference, signal = case("r9y9_new"), case("r9y9_new").io["prep_signal"][0]
    with pytest.raises(InputError, match="Add mel_mean and mel_scale"):
        reference.model.analyse(signal)
    mean, scale = np.linspace(-3, -1, 6), np.linspace(0.5, 2, 6)
    statistics = {"mel_mean": mean.tolist(), "mel_scale": scale.tolist()}
    model = jaxspeech.load(
        reference.checkpoint, json.loads(reference.config.read_text()) | statistics
    )
    assert_close(model.analyse(signal).mel, (reference.io["prep_mel"][0] - mean) / scale)


@pytest.mark.parametrize("name", ["wavenet_softmax", "r9y9_old", "r9y9_new"])
def test_conversion(name, run, tmp_path):
    run("convert", case(name).checkpoint, tmp_path / "model")
    converted = jaxspeech.load(tmp_path / "model")
    assert converted.config == case(name).model.config
    assert_same_params(converted.params, case(name).model.params)


def test_a_parakeet_run_keeps_its_config_one_folder_up(tmp_path):
    reference = case("wavenet_mog")
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(reference.config, tmp_path)
    model = jaxspeech.load(shutil.copy(reference.checkpoint, tmp_path / "checkpoints"))
    assert model.config == reference.model.config


def test_parakeet_weights_with_their_norm_removed(tmp_path):
    reference = case("wavenet_mog")
    tensors, io = dict(read_checkpoint(reference.checkpoint).stored), reference.io
    for stem in [name[:-2] for name in tensors if name.endswith("_g")]:
        gain, direction = tensors.pop(f"{stem}_g"), tensors.pop(f"{stem}_v")
        outputs_last = direction if direction.ndim == 2 else direction.T
        folded = gain * outputs_last / np.linalg.norm(outputs_last.reshape(-1, len(gain)), axis=0)
        tensors[stem] = folded if direction.ndim == 2 else folded.T
    (tmp_path / "a.pdparams").write_bytes(pickle.dumps(tensors, 2))
    model = jaxspeech.load(tmp_path / "a.pdparams", reference.config)
    given = io["audio"], io["mel"], io["audio_start"]
    assert_close(jax.jit(model.module.apply)({"params": model.params}, *given), io["output"])


def test_factors_that_miss_the_hop_are_named():
    values = yaml.safe_load(case("wavenet_mog").config.read_text())
    values["data"]["hop_length"] = 32
    with pytest.raises(ConfigError, match=r"\[4, 4\] multiply to 16, but the hop is 32"):
        jaxspeech.load(case("wavenet_mog").checkpoint, values)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layers": 8}, "says layers is 8"),
        ({"stacks": 4}, "6 layers do not make 4 stacks"),
        ({"stacks": "two"}, "stacks must be a number"),
        ({"input_type": "mulaw-quantize"}, "input_type"),
        ({"cin_pad": 2}, "another version"),
        ({"preprocess": "louder"}, "preprocess is 'louder'"),
    ],
)
def test_a_foreign_r9y9_config_is_named(changes, message):
    reference = case("r9y9_old")
    with pytest.raises(ConfigError, match=message):
        jaxspeech.load(reference.checkpoint, json.loads(reference.config.read_text()) | changes)
