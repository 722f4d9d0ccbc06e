"""WaveNet's properties: causality, stepping, streaming and the samplers' distributions."""

import dataclasses
import functools
import math

import jax
import numpy as np
import pytest
from jax.scipy.stats import logistic, norm

import jaxspeech
from jaxspeech.audio import MelSpec
from jaxspeech.audio.mel import convert_mel
from jaxspeech.errors import InputError
from jaxspeech.models.wavenet import coding, distributions
from jaxspeech.models.wavenet.config import OutputConfig, WaveNetConfig
from jaxspeech.models.wavenet.folding import Folding
from jaxspeech.models.wavenet.stepper import Stepper, initial_state
from tests.helpers import assert_close, normal

HOP, BINS = 6, 4
MEL = {"sample_rate": 600, "n_fft": 24, "window": 24, "hop": HOP, "bins": BINS, "fmax": 300}
PROJECTIONS = {"gated_channels": 5, "skip_channels": 7}


def random_wavenet(network=None, **changes):
    """Small, with gentle weights, so that rounding errors die away instead of growing."""
    sizes = {"stacks": 2, "layers_per_stack": 6, "channels": 6, "weight_norm": False}
    values = {"mel": MEL, "upsampler": {"factors": [2, 3]}, "network": sizes | (network or {})}
    config = WaveNetConfig.parse(values | changes, "the test")
    shapes, random = jaxspeech.WaveNetModel.param_shapes(config), np.random.default_rng(0)
    params = jax.tree.map(lambda s: 0.4 * random.standard_normal(s.shape, np.float32), shapes)
    params[f"head_{config.network.head_layers - 1}"]["bias"][-1] = -2
    return jaxspeech.WaveNetModel(config, jax.device_put(params))


def bind(model):
    return model.module.bind({"params": model.params})


def mels(batch, frames):
    return 0.5 + 0.2 * normal(batch, frames, BINS)


@pytest.fixture(scope="module")
def model():
    return random_wavenet()


@pytest.mark.parametrize(
    ("network", "changes"),
    [
        ({}, {}),
        ({"filter_size": 3, "projections": PROJECTIONS}, {"speaker_width": 2}),
        ({"filter_size": 4, "layers_per_stack": 2}, {"output": {"preemphasis": 0.5, "mu": 9}}),
    ],
)
def test_stepping_in_uneven_pieces_equals_teacher_forcing(network, changes):
    """The longest ring has 64 rows, so 336 samples go round it five times."""
    module = bind(random_wavenet(network, **changes))
    audio, mel, speaker = 0.3 * normal(2, 336), mels(2, 56), np.zeros(2, int)

    @jax.jit
    def both():
        state, condition, pieces = initial_state(module.config, 2), module.upsample(mel), []
        for cut in (slice(0, 5), slice(5, 277), slice(277, 336)):
            given = condition[:, cut], module.voices(speaker), audio[:, cut]
            state, outputs = module.stepper().follow(state, *given)
            pieces.append(outputs)
        return jax.numpy.concatenate(pieces, 1), module(audio, mel, None, speaker)

    outputs, expected = both()
    # Teacher forcing has no silence before the first sample, which the stepper has read.
    clean = module.config.network.receptive_field
    assert_close(outputs[:, 1 + clean :], expected[:, clean:], 1e-5)


@pytest.mark.parametrize("size", [2, 3])
def test_an_output_hears_its_receptive_field_and_nothing_later(size):
    module = bind(random_wavenet({"filter_size": size, "layers_per_stack": 2}))
    jacobian = jax.jit(jax.jacobian(lambda audio: module(audio[None], mels(1, 6))[0].sum(-1)))
    heard = np.asarray(jacobian(0.3 * normal(36))) != 0
    outputs, samples = np.nonzero(heard)
    lags = outputs - samples
    assert (lags.min(), lags.max() + 1) == (0, module.config.network.receptive_field)
    assert module.config.network.receptive_field == 1 + (size - 1) * 6


def test_the_loss_ignores_padding(model):
    audio, mel, lengths = 0.3 * normal(2, 180), mels(2, 30), np.array([180, 150])
    loss = jax.jit(functools.partial(model.module.apply, method="loss"))
    variables, scored = {"params": model.params}, lengths - 1 - model.config.network.receptive_field
    alone = [loss(variables, audio[[i], :n], mel[[i], : n // HOP]) for i, n in enumerate(lengths)]
    audio[1, 150:] = mel[1, 25:] = np.nan
    together, gradients = jax.value_and_grad(loss)(
        variables, audio, mel, mel_lengths=lengths // HOP, lengths=lengths
    )
    assert_close(together, np.average(alone, weights=scored), 1e-5)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    with pytest.raises(ValueError, match="no longer than the receptive field of 127"):
        loss(variables, audio[:, :128], mel)


@pytest.mark.parametrize(
    "upsampler", [{"factors": [2, 3]}, {"kind": "smoothed", "factors": [1, 6], "context": 2}]
)
def test_chunks_give_what_one_scan_gives(upsampler):
    model = random_wavenet(upsampler=upsampler, output={"preemphasis": 0.3, "gain": 2})
    mel, noise, module = mels(1, 400), normal(1, 2400), bind(model)

    @jax.jit
    def at_once():
        draws, state = np.stack([noise, noise], -1), initial_state(model.config, 1)
        return module.stepper().sample(state, module.upsample(mel), None, draws, 1.0)[1]

    assert_close(model.generate(mel, noise=noise).audio, at_once(), 1e-5)
    chunks = list(model.stream(mel, seed=3))
    assert len(chunks) > 2
    np.testing.assert_array_equal(np.concatenate(chunks, 1), model.generate(mel, seed=3).audio)


def test_sound_does_not_repeat_from_chunk_to_chunk(model):
    first, second, *_ = model.stream(np.full((1, 400, BINS), 0.5))
    assert abs(np.corrcoef(first[0], second[0])[0, 1]) < 0.2


def test_an_item_is_the_same_alone_and_in_a_batch(model):
    mel, frames, warmth = mels(5, 200), [200, 3, 180, 1, 77], np.linspace(0.2, 1, 5)
    for row, length in zip(mel, frames, strict=True):
        row[length:] = np.nan
    result = model.generate(mel, lengths=frames, seed=np.arange(5), temperature=warmth)
    assert result.lengths.tolist() == [HOP * n for n in frames]
    for i, n in enumerate(frames):
        alone = model.generate(mel[[i], :n], seed=i, temperature=warmth[i]).audio[0]
        assert_close(result.audio[i, : n * HOP], alone, 1e-5)
        assert not result.audio[i, n * HOP :].any()


def test_one_seed_gives_each_row_other_draws(model):
    audio = model.generate(mels(1, 50).repeat(5, axis=0), seed=1).audio
    assert len(np.unique(audio[:, -1])) == 5


def test_the_stepper_samples_alike_under_jit_vmap_and_pmap(model):
    stepper, state = bind(model).stepper(), initial_state(model.config, 1)

    def sample(condition, noise):
        return Stepper.sample(stepper, state, condition, None, noise, 1.0)[1]

    given = normal(4, 1, 32, BINS), normal(4, 1, 32, 2)
    expected = np.stack(list(map(jax.jit(sample), *given)))
    assert_close(jax.jit(jax.vmap(sample))(*given), expected, 1e-5)
    assert_close(jax.pmap(sample)(*given), expected, 1e-5)


@pytest.mark.parametrize("temperature", [1.0, 0.5])
@pytest.mark.parametrize("kind", ["softmax", "gaussian", "logistic"])
def test_draws_follow_their_distribution(kind, temperature):
    config, count = OutputConfig(kind=kind, size=6, log_scale_min=-3), 100_000
    outputs = np.array([0.5, -0.5, -0.4, 0.6, -1.5, -30], np.float32)
    draws = distributions.standard_draws(config, normal(count, 2))
    values = np.asarray(
        distributions.draw(config, np.tile(outputs, (count, 1)), draws, temperature)
    )
    if kind == "softmax":
        points, expected = np.linspace(-1, 1, 7)[1:], jax.nn.softmax(outputs / temperature).cumsum()
    else:
        points, scales = np.linspace(-1.5, 1.5, 200), temperature * np.exp([-1.5, -3])
        each = (norm if kind == "gaussian" else logistic).cdf(points[:, None], outputs[2:4], scales)
        expected = each @ jax.nn.softmax(outputs[:2] / temperature)
    # Kolmogorov and Smirnov's bound, which a true sampler exceeds once in a thousand times.
    assert np.abs((values < points[:, None]).mean(1) - expected).max() < 1.95 / math.sqrt(count)


def test_a_logistic_mixtures_levels_add_up_to_one():
    config = OutputConfig(kind="logistic", size=6, levels=256)
    outputs = np.array([0.5, -0.5, -0.9, 0.6, -1.5, -8], np.float32)
    scores = distributions.log_likelihood(config, outputs, np.linspace(-1, 1, 256))
    assert np.exp(scores).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(("size", "mu"), [(2048, None), (256, 255), (256, 256), (1024, 1023)])
def test_every_class_survives_being_sound(size, mu):
    config, classes = OutputConfig(kind="softmax", size=size, mu=mu), np.arange(size)[None]
    audio = coding.decode(config, coding.dequantise(config, classes), np.zeros(1))
    np.testing.assert_array_equal(coding.quantise(config, coding.encode(config, audio)), classes)


def test_folding_keeps_the_sound_where_nothing_is_random():
    """Half the overlap, 18 samples, outlasts this receptive field and the upsampler's reach."""
    model, mel = random_wavenet({"layers_per_stack": 1, "stacks": 1}), mels(2, 100)
    model.params["embedding"]["kernel"] *= 0
    given = {"lengths": [100, 4], "temperature": 0}
    whole, folded = model.generate(mel, **given), model.generate(mel, **given, fold=4)
    fading = np.zeros(600, bool)
    for cut in Folding(model.mel, 4).segments(100)[1:]:
        fading[cut.start * HOP + 18 : cut.start * HOP + 36] = True
    assert fading.sum() == 3 * 18 and folded.lengths.tolist() == [600, 24]
    assert_close(folded.audio[:, ~fading], whole.audio[:, ~fading], 1e-5)


def test_a_fade_keeps_the_power_of_independent_sounds(model):
    folding = Folding(dataclasses.replace(model.mel, sample_rate=2_000_000), 2)
    shared = folding.overlap * HOP
    joined = folding.join(list(0.1 * normal(2, 2 * shared)))
    assert joined[shared : 2 * shared].reshape(10, -1).std(1) == pytest.approx(0.1, rel=0.03)


def test_a_logarithmic_mel_is_converted_when_it_is_declared(model):
    mel, natural = mels(1, 20).clip(0, 1), MelSpec(**MEL, fmin=0)
    logarithms = (100 * mel - 80) / 20 * math.log(10)
    assert_close(convert_mel(mel, model.mel, natural), logarithms, 1e-6)
    assert_close(model.generate(logarithms, spec=natural).audio, model.generate(mel).audio, 1e-5)
    with pytest.raises(InputError, match="of another kind"):
        model.generate(logarithms)
    with pytest.raises(InputError, match=r"fmax = 200.*trained with fmax = 300"):
        model.generate(logarithms, spec=dataclasses.replace(natural, fmax=200))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mel": None}, "mel is missing"),
        ({"mel": mels(1, 9)[..., 1:]}, "bins=4"),
        ({"temperature": -1}, "temperature must not be negative"),
        ({"noise": normal(1, 9)}, "samples=54"),
        ({"fold": 0}, "fold must be from 1"),
        ({"speaker": "ann"}, "Unknown speaker"),
    ],
)
def test_mistakes_are_named(model, changes, message):
    with pytest.raises(InputError, match=message):
        model.generate(**{"mel": mels(1, 9)} | changes)


def test_without_a_condition_it_takes_lengths_and_no_mel():
    model = random_wavenet(upsampler=None)
    audio = model.generate(lengths=[1500, 7]).audio
    assert audio.shape == (2, 1500) and audio[0].all() and not audio[1, 7:].any()
    with pytest.raises(InputError, match="trained without mels"):
        model.generate(mels(1, 9))
    with pytest.raises(InputError, match="Pass `lengths`, in samples"):
        model.generate()


def test_parakeets_size():
    config = WaveNetConfig()
    shapes = jax.tree.leaves(jaxspeech.WaveNetModel.param_shapes(config))
    assert (sum(s.size for s in shapes), config.network.receptive_field) == (2_645_450, 3070)
