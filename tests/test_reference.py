"""Upstream's numbers, from upstream's checkpoints."""

import jax
import optax
import pytest

from jaxspeech import sampling
from tests.helpers import assert_close

SAMPLERS = {
    "plms": "plms",
    "ddim": "ddim",
    "unipc": "unipc",
    "dpm_solver": "dpm-solver",
    "dpm_solver_pp": "dpm-solver++",
    "dpm_solver_multistep": "dpm-solver-multistep",
    "dpm_solver_pp_singlestep": "dpm-solver++-singlestep",
}


@pytest.fixture(params=["sovits", "ddsp"])
def either(request):
    return request.getfixturevalue(request.param)


def test_condition(either):
    assert_close(either.apply(**either.inputs, method="condition"), either.io["cond"])


def test_condition_with_key_shift(sovits):
    shifted = sovits.apply(**sovits.inputs, key_shift=sovits.io["aug_shift"], method="condition")
    assert_close(shifted, sovits.io["cond_aug"])


def test_condition_with_speaker_mix(sovits):
    inputs = sovits.inputs | {"speaker": sovits.io["speaker_mix"][None].repeat(2, axis=0)}
    assert_close(sovits.apply(**inputs, method="condition"), sovits.io["cond_mix"])


def test_denoiser(either):
    io = either.io
    assert_close(either.apply(io["noise"], io["t"], io["cond"]), io["denoiser_out"])


def test_denoiser_at_fractional_times(sovits):
    io = sovits.io
    output = sovits.apply(io["noise"], io["t_fractional"], io["cond"])
    assert_close(output, io["denoiser_out_fractional"])


def test_loss_and_gradient_norm(sovits):
    io = sovits.io

    def loss(params):
        module = sovits.model.module.bind({"params": params})
        return module.loss(io["ref_mel"], module.condition(**sovits.inputs), io["t"], io["noise"])

    value, gradients = jax.jit(jax.value_and_grad(loss))(sovits.model.params)
    assert_close(value, io["loss"])
    assert_close(optax.tree.norm(gradients), io["grad_norm"])


@pytest.mark.parametrize(
    ("case", "name"), [*(("sovits", name) for name in SAMPLERS), ("ddsp", "plms")]
)
def test_full_run(request, case, name):
    reference = request.getfixturevalue(case)
    io = reference.io
    result = reference.generate(sampler=SAMPLERS[name], speedup=io["speedup"], noise=io["noise"])
    assert_close(result.mel, io[f"mel_{name}"])


@pytest.mark.parametrize(
    ("case", "name"),
    [
        *(("sovits", name) for name in ("plms", "ddim", "unipc", "dpm_solver", "dpm_solver_pp")),
        *(("ddsp", name) for name in ("plms", "dpm_solver_pp")),
    ],
)
def test_shallow_run(request, case, name):
    reference = request.getfixturevalue(case)
    io = reference.io
    result = reference.generate(
        sampler=SAMPLERS[name],
        speedup=io["shallow_speedup"],
        mel=io["ref_mel"],
        k_step=io["shallow_k_step"],
        noise=io["noise"],
    )
    assert_close(result.mel, io[f"mel_shallow_{name}"])


def test_ddpm(sovits):
    io, process = sovits.io, sovits.model.config.diffusion
    schedule = process.noise_schedule.first(int(io["ddpm_k_step"]))
    clean = process.normalise(io["ref_mel"])
    x = schedule.add_noise(clean, io["ddpm_k_step"][None] - 1, io["noise"])
    grid = schedule.ancestral_grid()
    x = sampling.ddpm(sovits.apply, x, io["cond"], grid, step_noise=io["ddpm_step_noise"])
    assert_close(process.denormalise(x), io["mel_ddpm"])
