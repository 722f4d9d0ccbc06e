"""The rectified-flow DiT: upstream's numbers, and what `generate` promises."""

import dataclasses

import jax
import numpy as np
import pytest
from flax import traverse_util

import jaxspeech
from jaxspeech.errors import ConfigError, InputError
from jaxspeech.models.denoising.objective import Run
from jaxspeech.models.reflow.config import ReflowConfig
from jaxspeech.randomness import row_keys
from tests.helpers import assert_close, assert_same_params, normal

PHONES = np.random.default_rng(0).integers(9, size=(3, 21))
PROMPT = normal(1, 11, 4)
LENGTHS = np.array([21, 6, 13])


def random_flow(**changes):
    """A small model in the modern form, with the layers that start at zero random too."""
    sizes = {"channels": 16, "layers": 2, "heads": 2, "filter_channels": 12, "condition_width": 6}
    values = {"network": sizes, "phones": 9, "bert_width": None, "style": {"channels": 8}}
    config = ReflowConfig.parse(values | {"sampling": {"steps": 3}} | changes, "the test")
    shapes, random = jaxspeech.ReflowModel.param_shapes(config), np.random.default_rng(0)
    params = jax.tree.map(lambda s: 0.3 * random.standard_normal(s.shape, np.float32), shapes)
    return jaxspeech.ReflowModel(config, jax.device_put(params))


@pytest.fixture(scope="module")
def model():
    return random_flow()


def test_training_pass_gives_each_item_as_upstream_does_alone(reflow):
    io = reflow.io
    mask = np.arange(io["phones"].shape[1]) < io["lengths"][:, None]
    bert, latent, noise = (
        np.where(mask[..., None], io[name], np.nan) for name in ("bert", "latent", "noise")
    )

    @jax.jit
    def run(params):
        module = reflow.model.module.bind({"params": params})
        style, t = module.style(latent, mask), io["t"][:, None, None]
        condition = module.condition(io["phones"], bert, style, mask)
        return module.loss(latent, condition, io["t"], noise, mask), {
            "style": style,
            "cond": condition,
            "velocity": module((1 - t) * latent + t * noise, io["t"], condition, mask),
        }

    (loss, arrays), gradients = jax.value_and_grad(run, has_aux=True)(reflow.model.params)
    for name, array in (arrays | {"loss": loss}).items():
        assert_close(array, io[f"{name}_unpadded"])
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


def test_sample_is_upstreams(reflow):
    io = reflow.io
    assert_close(reflow.apply(io["prompt"], method="style"), io["prompt_style"])
    given = io["phones"], io["bert"], io["prompt"], io["steps"]
    result = reflow.model.generate(*given, lengths=io["lengths"], noise=io["noise"])
    assert_close(result.latent, io["sample"])
    assert result.lengths.tolist() == io["lengths"].tolist()


def test_an_import_keeps_upstreams_form_and_survives_conversion(reflow, run, tmp_path):
    run("convert", reflow.checkpoint, tmp_path / "model")
    converted = jaxspeech.load(tmp_path / "model")
    network, defaults = converted.config.network, converted.config.sampling
    assert (network.heads, network.window, network.adaptive_norm) == (16, 4, False)
    assert (defaults.sampler, defaults.guidance) == ("euler", 1)
    assert converted.config == reflow.model.config
    assert_same_params(converted.params, reflow.model.params)
    assert "latents, not speech" in run("speak", tmp_path / "model", "a", "-o", "x.wav", status=1)


def test_upstreams_size():
    sizes = {"scaled_time": False, "adaptive_norm": False, "rotary": False, "window": 4}
    config = ReflowConfig.parse({"network": sizes, "condition_dropout": 0}, "the test")
    shapes = jax.tree.leaves(jaxspeech.ReflowModel.param_shapes(config))
    assert (len(shapes), round(sum(shape.size for shape in shapes) / 1e6, 1)) == (133, 21.4)


def test_absent_bert_features_count_as_zeros(reflow):
    io = reflow.io
    given = {"phones": io["phones"], "prompt": io["prompt"], "steps": 2}
    zeros = reflow.model.generate(bert=0 * io["bert"], **given).latent
    assert_close(reflow.model.generate(**given).latent, zeros, 1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bert": normal(1, 4, 32)}, "phones and bert differ in length: 5 and 4"),
        ({"bert": normal(1, 5, 31)}, "width=32"),
        ({"phones": [[1, 2, 50, 3, 4]]}, "the id 50, but this model has ids 0 to 49"),
        ({"phones": [[1, 2, -1, 3, 4]]}, "the id -1"),
        ({"phones": np.zeros((1, 40_000), int), "bert": None}, "the limit is 32768"),
        ({"prompt": np.zeros((1, 0, 4))}, "The prompt is empty"),
        ({"prompt": []}, "The prompt is empty"),
        ({"prompt": None}, "prompt is missing"),
        ({"prompt": normal(2, 3, 4)}, "2 prompts for 1 items"),
        ({"prompt": np.full((1, 3, 4), np.nan)}, "prompt holds NaN"),
        ({"guidance": 4}, "no unconditional branch"),
        ({"sampler": "plms"}, "Unknown sampler 'plms' for a flow"),
        ({"steps": 0}, "steps must be from 1"),
        ({"sigma_max": 0.5}, "needs a `latent`"),
        ({"sigma_max": 1.5}, "at most 1"),
    ],
)
def test_mistakes_are_named(reflow, changes, message):
    given = {"phones": [[1, 2, 3, 4, 5]], "bert": normal(1, 5, 32), "prompt": PROMPT}
    with pytest.raises(InputError, match=message):
        reflow.model.generate(**given | changes)


def test_guidance_cannot_be_the_default_without_its_branch():
    with pytest.raises(ConfigError, match="needs a condition_dropout"):
        random_flow(condition_dropout=0, sampling={"guidance": 2})


def test_an_item_is_the_same_alone_and_in_a_batch(model):
    prompts, sizes, seeds, scales = normal(3, 9, 4), [9, 2, 5], [4, 5, 6], [2.0, 0.5, 3.0]
    together = model.generate(
        PHONES, None, prompts, guidance=scales, lengths=LENGTHS, prompt_lengths=sizes, seed=seeds
    ).latent
    for i, n in enumerate(LENGTHS):
        prompt = prompts[i : i + 1, : sizes[i]]
        alone = model.generate(PHONES[i : i + 1, :n], None, prompt, guidance=scales[i], seed=4 + i)
        assert_close(together[i, :n], alone.latent[0], 1e-5)
        assert not together[i, n:].any()


def test_one_guided_step_extrapolates_from_the_unconditional_branch(model):
    def step(guidance, phones=PHONES):
        return model.generate(phones, None, PROMPT, 1, guidance).latent

    blank, plain = step(0.0), step(None)
    assert_close(step(3.0), blank + 3 * (plain - blank), 1e-5)
    assert_close(step(0.0, PHONES[::-1]), blank, 1e-5)


def test_sigma_max_starts_from_the_noised_latent(model):
    latent, noise = normal(3, 21, 4), normal(3, 21, 4)[::-1]
    result = model.generate(PHONES, None, PROMPT, 1, latent=latent, sigma_max=0.25, noise=noise)
    module, start = model.module.bind({"params": model.params}), 0.75 * latent + 0.25 * noise
    condition = module.condition(PHONES, None, module.style(PROMPT))
    assert_close(result.latent, start - 0.25 * module(start, np.full(3, 0.25), condition), 1e-5)


def test_the_module_samples_alike_under_jit_vmap_and_pmap(model):
    def sample(condition, noise, keys):
        module = model.module.bind({"params": model.params})
        return module.sample(condition, noise, keys, Run(sampler="midpoint", steps=2))

    given = normal(4, 7, 6), normal(4, 7, 4), row_keys(jax.random.key(0), 4)
    expected, rows = jax.jit(sample)(*given)[:, None], [x[:, None] for x in given]
    assert_close(jax.jit(jax.vmap(sample))(*rows), expected, 1e-5)
    assert_close(jax.pmap(sample)(*rows), expected, 1e-5)


def test_a_new_dit_starts_as_the_identity_with_a_zero_output(model):
    params = jax.jit(model.init_params, static_argnums=0)(model.config, jax.random.key(0))
    zero = {
        "/".join(name[:-1])
        for name, leaf in traverse_util.flatten_dict(params["network"]).items()
        if not leaf.any()
    }
    assert zero == {"modulation", "output"}
    noise = normal(3, 21, 4)
    fresh = dataclasses.replace(model, params=params)
    assert_close(fresh.generate(PHONES, None, PROMPT, noise=noise).latent, noise, 1e-6)


def test_with_rotary_positions_a_shifted_input_gives_the_shifted_output(model):
    module, t = model.module.bind({"params": model.params}), np.array([0.3])
    x, condition, mask = normal(1, 30, 4), normal(1, 30, 6), np.arange(30)[None] < 20
    shifted = [np.roll(array, 7, axis=1) for array in (x, condition, mask)]
    call = jax.jit(lambda x, condition, mask: module(x, t, condition, mask))
    assert_close(np.roll(call(*shifted), -7, axis=1), call(x, condition, mask), 1e-5)
