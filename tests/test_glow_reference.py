"""Glow-TTS and its toolbox against upstream's recorded outputs."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from flax import traverse_util

import jaxspeech
from jaxspeech.audio import MelSpec, log_mel, mel_spectrogram
from jaxspeech.audio.mel import filterbank
from jaxspeech.interop.formats import read_weights_file
from jaxspeech.models.glow_tts.config import TacotronMel
from jaxspeech.models.glow_tts.objective import duration_loss, mle_loss
from jaxspeech.models.glow_tts.task import GlowTask
from jaxspeech.models.glow_tts.upstream_keys import key_table
from jaxspeech.ops.squeeze import squeeze, unsqueeze
from jaxspeech.training.optimizer import noam_schedule
from tests.helpers import DATA, Reference, assert_close, pair_mask

COMMONS = dict(np.load(DATA / "commons" / "io.npz"))


def commons(prefix, *names):
    return [COMMONS[f"{prefix}_{name}"] for name in names]


@pytest.mark.parametrize("case", ["mas", "mas_ties", "mas_flat"])
def test_maximum_path(case):
    value, tokens, frames, path = commons(case, "value", "token_lengths", "frame_lengths", "path")
    mask = pair_mask(tokens, frames, value.shape)
    np.testing.assert_array_equal(jaxspeech.maximum_path(value, mask), path)


def test_generate_path():
    durations, tokens, frames = commons("path", "durations", "token_lengths", "frame_lengths")
    mask = pair_mask(tokens, frames, COMMONS["path"].shape)
    np.testing.assert_array_equal(jaxspeech.generate_path(durations, mask), COMMONS["path"])


@pytest.mark.parametrize("factor", [2, 3])
def test_squeeze(factor):
    squeezed, lengths = squeeze(*commons("squeeze", "x", "lengths"), factor)
    np.testing.assert_array_equal(squeezed, COMMONS[f"squeeze{factor}"])
    np.testing.assert_array_equal(lengths, COMMONS[f"squeeze{factor}_lengths"])
    restored, _ = unsqueeze(squeezed, lengths, factor)
    np.testing.assert_array_equal(restored, COMMONS[f"unsqueeze{factor}"])


@pytest.mark.parametrize("padding", [0, 7.0])
def test_losses_whatever_the_padding_holds(padding):
    def padded(x, lengths):
        x = x.copy()
        x[np.arange(x.shape[1]) >= lengths[:, None]] = padding
        return x

    z, mean, log_std, logdet, lengths = commons("mle", "z", "mean", "log_std", "logdet", "lengths")
    loss = mle_loss(padded(z, lengths), mean, padded(log_std, lengths), logdet, lengths)
    assert_close(loss, COMMONS["mle_loss"])
    predicted, target, lengths = commons("duration", "predicted", "target", "lengths")
    assert_close(
        duration_loss(padded(predicted, lengths), target, lengths), COMMONS["duration_loss"]
    )


def test_noam_schedule():
    steps, rates = commons("noam", "steps", "rates")
    np.testing.assert_allclose(noam_schedule(192, 4000)(steps - 1), rates, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("mel_tacotron", TacotronMel()),
        ("mel_tacotron_80_7600", TacotronMel(fmin=80, fmax=7600)),
        ("mel_hifigan", MelSpec(**TacotronMel(centred=False).to_dict())),
    ],
)
def test_mels(name, spec):
    signal = COMMONS["signal"]
    assert_close(log_mel(signal, spec), COMMONS[name])
    assert_close(mel_spectrogram(signal[1], spec), COMMONS[name][1])
    gradient = jax.grad(lambda signal: log_mel(signal, spec).sum())(signal)
    assert np.isfinite(gradient).all() and gradient.any()  # Through a stretch of zeros too.


def test_mel_basis():
    assert_close(filterbank(TacotronMel()), COMMONS["mel_basis"])


def training_pass(model, params, io):
    arrays = (io[name] for name in ("tokens", "token_lengths", "mel", "mel_lengths"))
    return model.module.apply({"params": params}, *arrays, io.get("speaker"))


@pytest.fixture(scope="module")
def defaults():
    return Reference("glow_defaults", "G_1.pth", "config.json")


def test_encoder(glow):
    io = glow.io
    prior = glow.apply(io["tokens"], io["token_lengths"], method="encode")
    assert_close(prior.mean, io["encoder_mean"])
    assert_close(prior.log_std, io["encoder_log_std"])
    assert_close(prior.log_durations, io["log_durations"])


@pytest.mark.parametrize("case", ["glow", "speakers", "defaults"])
def test_training_pass(case, request):
    reference = request.getfixturevalue(case)
    io, model = reference.io, reference.model
    result = jax.jit(lambda params: training_pass(model, params, io))(model.params)
    for name in ("z", "logdet", "mle_loss", "duration_loss"):
        assert_close(getattr(result, name), io[name])
    np.testing.assert_array_equal(result.z_lengths, io["alignment"].sum((1, 2)))
    tokens = np.arange(io["tokens"].shape[1])[:, None]
    np.testing.assert_array_equal(result.alignment[:, None] == tokens, io["alignment"])


def gradient_norm(model, params, io):
    loss = jax.jit(jax.grad(lambda params: training_pass(model, params, io).loss))
    return optax.tree.norm(loss(params))


def test_gradient_with_weight_norm_folded(glow):
    assert_close(gradient_norm(glow.model, glow.model.params, glow.io), glow.io["grad_norm_folded"])


def test_gradient_with_weight_norm_as_parameters(glow):
    stored, config = read_weights_file(glow.checkpoint)["model"], glow.model.config
    stacks = {}
    for key in key_table(config):
        if f"{key.stored}_g" in stored:
            stacks.setdefault(key.ours, []).append(stored[f"{key.stored}_v"].T)
            gain = key.ours.replace("kernel", "gain")
            stacks.setdefault(gain, []).append(stored[f"{key.stored}_g"].ravel())
    params = traverse_util.flatten_dict(glow.model.params, sep="/")
    params |= {name: np.stack(layers) for name, layers in stacks.items()}
    decoder = dataclasses.replace(config.decoder, weight_norm=True)
    model = dataclasses.replace(glow.model, config=dataclasses.replace(config, decoder=decoder))
    norm = gradient_norm(model, traverse_util.unflatten_dict(params, sep="/"), glow.io)
    assert_close(norm, glow.io["grad_norm"])


def test_data_dependent_initialisation(glow):
    io, model = glow.io, glow.model
    batch = {"mel": io["mel"], "lengths": io["mel_lengths"], "speaker": None}
    params = jax.jit(GlowTask(model.config, {}).calibrate)(model.params, batch)
    actnorm = params["decoder"]["blocks"]["actnorm"]
    assert_close(actnorm["log_scale"], io["ddi_logs"])
    assert_close(actnorm["bias"], io["ddi_bias"])


def assert_synthesis(mel, lengths, durations, io):
    np.testing.assert_array_equal(durations, io["durations"])
    np.testing.assert_array_equal(lengths, io["mel_generated_lengths"])
    assert_close(mel, io["mel_generated"])


def sampling(io):
    return {name: io.get(name) for name in ("speaker", "noise", "noise_scale", "length_scale")}


@pytest.mark.parametrize("case", ["glow", "vakyansh", "speakers", "defaults"])
def test_synthesis(case, request):
    reference = request.getfixturevalue(case)
    io, model = reference.io, reference.model
    result = model.generate(tokens=io["tokens"], lengths=io["token_lengths"], **sampling(io))
    assert_synthesis(result.mel, result.lengths, result.durations, io)

    def pure(params):
        tokens = io["tokens"], io["token_lengths"]
        return model.module.apply({"params": params}, *tokens, **sampling(io), method="synthesise")

    assert_synthesis(*jax.jit(pure)(model.params), io)


def test_vakyansh_from_text(vakyansh, caplog):
    io, model = vakyansh.io, vakyansh.model
    assert model.tokenizer(str(io["text"])).ids == io["tokens"][0].tolist()
    result = model.generate(io["text"], **sampling(io))
    assert_synthesis(result.mel, result.lengths, result.durations, io)
    assert "U+0964" in caplog.text  # The danda, which upstream drops without a word.
    assert (model.config.mel.fmin, model.config.mel.fmax) == (80, 7600)
