"""Flow solvers and guidance on flows with a known answer, and the times that training draws."""

import jax
import numpy as np
import pytest

from jaxspeech import sampling
from jaxspeech.data.sobol import sobol
from jaxspeech.errors import InputError
from tests.helpers import assert_close, normal

SPREAD = 0.5


def gaussian_velocity(x, t, mean):
    """The exact flow between N(mean, SPREAD^2) and N(0, 1)."""
    t = t[:, None, None]
    variance = (1 - t) ** 2 * SPREAD**2 + t**2
    return (t - (1 - t) * SPREAD**2) / variance * (x - (1 - t) * mean) - mean


def curved_velocity(x, t, _):
    """Its paths are x(t) = x(1) * exp(2 - 2t^2)."""
    return -4 * t[:, None, None] * x


@pytest.mark.parametrize(("sampler", "order"), [("euler", 1), ("midpoint", 2), ("rk4", 4)])
def test_order(sampler, order):
    x = normal(2, 5, 3)
    coarse, fine = (
        np.abs(
            sampling.reflow(curved_velocity, x, None, steps, sampler=sampler) - x * np.exp(2)
        ).max()
        for steps in (32 // order, 64 // order)
    )
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.25)


@pytest.mark.parametrize("sigma_max", [1.0, 0.6])
def test_noise_is_carried_to_the_data(sigma_max):
    z, mean = normal(2, 5, 3), normal(2, 1, 3)
    start = (1 - sigma_max) * mean + np.hypot((1 - sigma_max) * SPREAD, sigma_max) * z
    x = sampling.reflow(gaussian_velocity, start, mean, 16, sampler="rk4", sigma_max=sigma_max)
    assert_close(x, mean + SPREAD * z)


@pytest.mark.parametrize("sampler", ["euler", "midpoint", "rk4"])
def test_jit_vmap_and_pmap_agree(sampler):
    def solve(x, mean):
        return sampling.reflow(gaussian_velocity, x, mean, 5, sampler=sampler)

    x, mean = normal(4, 2, 5, 3), normal(4, 2, 1, 3)
    expected = np.stack([solve(*each) for each in zip(x, mean, strict=True)])
    assert_close(jax.jit(solve)(x[0], mean[0]), expected[0], 1e-6)
    assert_close(jax.vmap(solve)(x, mean), expected, 1e-6)
    assert_close(jax.pmap(solve)(x, mean), expected, 1e-6)


def test_guidance_extrapolates_the_mean_in_one_call():
    z, mean, scale, batches = normal(2, 5, 3), normal(2, 1, 3), np.array([3.0, 0.5]), []

    def velocity(x, t, mean):
        batches.append(len(x))
        return gaussian_velocity(x, t, mean)

    both = sampling.paired(mean, np.ones_like(mean))
    x = sampling.reflow(sampling.guided(velocity, scale), z, both, 16, sampler="rk4")
    assert_close(x, 1 + scale[:, None, None] * (mean - 1) + SPREAD * z)
    assert batches == [4]


def test_an_unknown_sampler_is_named():
    with pytest.raises(InputError, match="Did you mean 'euler'"):
        sampling.reflow(curved_velocity, normal(1, 2, 3), None, sampler="eular")


@pytest.mark.parametrize("size", [2, 16, 256])
def test_each_batch_of_times_has_one_in_every_interval(size):
    for seed, step in [(0, 1), (0, 77), (5, 1)]:
        times = sobol(seed, step * size + np.arange(size))
        assert sorted((times * size).astype(int)) == list(range(size))
    assert not np.array_equal(sobol(0, np.arange(size)), sobol(1, np.arange(size)))
