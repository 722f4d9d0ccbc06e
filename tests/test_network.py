"""The pure modules."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxspeech.models.denoising.objective import Run
from jaxspeech.ops.backend import lowering_for
from tests.helpers import assert_close, normal, random_model


def bind(model):
    return model.module.bind({"params": model.params})


def network(channels=16, layers=2, cycle=1):
    return {"channels": channels, "layers": layers, "condition_width": 6, "dilation_cycle": cycle}


@pytest.mark.parametrize("sizes", [network(128, 4, 2), network(16, 5, 3)])
def test_scanned_and_unrolled_layers_agree(sizes):
    model = random_model(network=sizes)
    x, t, condition = normal(2, 23, 8), jnp.array([3.0, 7.5]), normal(2, 23, 6)

    @jax.jit
    def both():
        net = bind(model).network
        return net(x, t, condition), net.predict(
            x, net.embed_time(t), net.prepare(condition, net.stage())
        )

    assert_close(*both(), 1e-5)


@pytest.mark.parametrize(("cycle", "reach"), [(1, 4), (2, 6), (3, 8), (4, 15)])
def test_dilation_cycle_sets_the_receptive_field(cycle, reach):
    module = bind(random_model(network=network(layers=4, cycle=cycle)))
    middle = jax.grad(lambda x: module(x, jnp.zeros(1), normal(1, 41, 6))[0, 20].sum())
    heard = np.flatnonzero(np.abs(jax.jit(middle)(normal(1, 41, 8))[0]).sum(axis=-1))
    assert (heard.min(), heard.max()) == (20 - reach, 20 + reach)


@pytest.mark.parametrize("kind", ["l1", "l2"])
def test_loss_is_the_mean_over_real_frames(kind):
    model = random_model(diffusion={"timesteps": 20, "loss": kind, "spec_min": -4, "spec_max": 0})
    module, t, lengths = bind(model), np.array([3, 17]), np.array([9, 4])
    mel, noise, condition = normal(2, 9, 8), normal(2, 9, 8)[::-1].copy(), normal(2, 9, 6)
    signal = np.cumprod(1 - np.linspace(1e-4, 0.02, 20))[t]
    errors = []
    for i, n in enumerate(lengths):
        noised = np.sqrt(signal[i]) * (mel[i, :n] / 2 + 1) + np.sqrt(1 - signal[i]) * noise[i, :n]
        errors.append(
            module(noised[None], t[i : i + 1], condition[i : i + 1, :n])[0] - noise[i, :n]
        )
    expected = np.mean(np.abs(np.concatenate(errors)) ** (1 if kind == "l1" else 2))

    mel[1, 4:] = noise[1, 4:] = condition[1, 4:] = np.nan
    mask = np.arange(9) < lengths[:, None]

    def loss(params):
        return model.module.apply({"params": params}, mel, condition, t, noise, mask, method="loss")

    value, gradients = jax.jit(jax.value_and_grad(loss))(model.params)
    assert_close(value, expected, 1e-5)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


@pytest.mark.parametrize("sampler", ["ddpm", "dpm-solver++"])
def test_a_network_that_predicts_the_clean_mel_is_followed(sampler):
    model = random_model(diffusion={"prediction": "clean"})
    model.params["network"]["output"] = {
        "kernel": np.zeros((16, 8), "f"),
        "bias": np.full(8, 0.5, "f"),
    }
    mel = model.generate(condition=normal(1, 40, 6), sampler=sampler, steps=10).mel
    assert mel.mean() == pytest.approx(-12 + 14 * 0.75, abs=0.02)
    assert mel.std() < 0.08


def test_long_input_in_windows_equals_the_whole(monkeypatch):
    module = bind(random_model(network=network(layers=3, cycle=3)))
    mask, keys = np.arange(50) < np.array([[50], [29]]), jax.random.split(jax.random.key(0), 2)

    def sample():
        return jax.jit(lambda: module.sample(normal(2, 50, 6), keys, Run(steps=4), mask))()

    whole = sample()
    monkeypatch.setattr("jaxspeech.models.denoising.diffnet.LONGEST_WHOLE", 20)
    monkeypatch.setattr("jaxspeech.models.denoising.diffnet.WINDOW", 16)
    assert_close(sample(), whole, 1e-6)


def test_the_module_samples_alike_under_jit_vmap_and_pmap():
    model = random_model()

    def sample(condition, keys):
        return bind(model).sample(condition, keys, Run(sampler="plms", steps=5))

    conditions, keys = normal(4, 1, 7, 6), jax.random.split(jax.random.key(0), (4, 1))
    expected = jax.jit(sample)(conditions[:, 0], keys[:, 0])[:, None]
    assert_close(jax.jit(jax.vmap(sample))(conditions, keys), expected, 1e-5)
    assert_close(jax.pmap(sample)(conditions, keys), expected, 1e-5)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_float32_stays_float32_when_lowered_for_accelerators(platform):
    model, keys = random_model(), jax.random.split(jax.random.key(0), 1)
    sample = jax.jit(lambda condition: bind(model).sample(condition, keys, Run(steps=3)))
    with lowering_for(platform):
        text = sample.trace(normal(1, 7, 6)).lower(lowering_platforms=(platform,)).as_text()
    products = [
        line for line in text.splitlines() if "dot_general" in line or "convolution" in line
    ]
    assert any("convolution" in line for line in products)
    assert all("HIGHEST" in line for line in products)
