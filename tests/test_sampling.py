"""The solvers against a known answer: for Gaussian data, the best denoiser has a closed form."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxspeech import sampling
from jaxspeech.sampling.names import SAMPLERS, grid_for
from tests.helpers import assert_close

MEAN, SPREAD = 0.3, 0.4
ORDERS = {
    "ddim": 1,
    "plms": 2,
    "dpm-solver++": 2,
    "dpm-solver-multistep": 2,
    "unipc": 2,
    "dpm-solver": 3,
    "dpm-solver++-singlestep": 3,
}


def best_noise_estimate(x, alpha, sigma, mean):
    return sigma * (x - alpha * mean) / (alpha**2 * SPREAD**2 + sigma**2)


def smooth_denoiser(x, t, mean):
    """For the schedule on which time is ln(sigma / alpha)."""
    t = t[:, None, None]
    return best_noise_estimate(x, jax.nn.sigmoid(-2 * t) ** 0.5, jax.nn.sigmoid(2 * t) ** 0.5, mean)


def discrete_denoiser(schedule):
    return lambda x, t, mean: best_noise_estimate(x, *schedule.scales(t), mean)


def solver_error(name, moves):
    times = np.linspace(4, -1, moves + 1)
    grid = sampling.Grid(times, -np.logaddexp(0, 2 * times) / 2)
    # The exact flow keeps each point's z-score.
    z = np.linspace(-2, 2, 9).reshape(1, 3, 3)
    start, end = (
        grid.alpha[i] * MEAN + np.hypot(grid.alpha[i] * SPREAD, grid.sigma[i]) * z for i in (0, -1)
    )
    return np.abs(SAMPLERS[name](smooth_denoiser, start, MEAN, grid) - end).max()


@pytest.mark.parametrize("name", ORDERS)
def test_order_of_convergence(name):
    coarse, fine = solver_error(name, 32), solver_error(name, 128)
    assert np.log(coarse / fine) / np.log(4) > ORDERS[name] - 0.1
    assert fine < 0.03


@pytest.mark.parametrize("schedule", [sampling.Schedule.linear(), sampling.Schedule.cosine()])
def test_ddpm_recovers_mean_and_variance(schedule):
    x = jax.random.normal(jax.random.key(0), (4, 50, 100))
    denoiser, grid = discrete_denoiser(schedule), schedule.ancestral_grid()
    drawn = sampling.ddpm(denoiser, x, MEAN, grid, key=jax.random.key(1), clip=False)
    assert drawn.mean() == pytest.approx(MEAN, abs=0.01)
    assert drawn.var() == pytest.approx(SPREAD**2, rel=0.04)


@pytest.mark.parametrize("name", SAMPLERS)
def test_same_result_under_jit_vmap_and_pmap(name):
    schedule = sampling.Schedule.linear(100)
    grid = grid_for(name, schedule, steps=11, speedup=1)

    def run(x, mean, key):
        solver = functools.partial(SAMPLERS[name], key=key) if name == "ddpm" else SAMPLERS[name]
        return solver(discrete_denoiser(schedule), x, mean, grid)

    inputs = (
        jax.random.normal(jax.random.key(0), (4, 2, 5, 3)),
        jnp.linspace(-0.5, 0.5, 4),
        jax.random.split(jax.random.key(1), 4),
    )
    expected = np.stack([run(*row) for row in zip(*inputs, strict=True)])
    assert_close(jax.jit(run)(*(array[2] for array in inputs)), expected[2], 1e-5)
    assert_close(jax.vmap(run)(*inputs), expected, 1e-5)
    assert_close(jax.pmap(run)(*inputs), expected, 1e-5)


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("steps", [2, 3, 7])
def test_one_scan_with_one_call_per_step(name, steps):
    calls = []
    grid = grid_for(name, sampling.Schedule.linear(), steps, 1)
    extra = {"key": jax.random.PRNGKey(0)} if name == "ddpm" else {}

    def denoiser(x, t, condition):
        calls.append(t)
        return x

    jaxpr = jax.make_jaxpr(lambda x: SAMPLERS[name](denoiser, x, None, grid, **extra))
    equations = jaxpr(jnp.zeros((1, 2, 3))).eqns
    scans = [eq.params["length"] for eq in equations if eq.primitive.name == "scan"]
    assert scans == [steps - (name == "ddim")]  # DDIM has no use for a call at its last level.
    assert len(calls) == 1


@pytest.mark.parametrize("name", ORDERS)
def test_a_speedup_past_the_depth_still_denoises(name):
    schedule = sampling.Schedule.linear().first(50)
    noised = schedule.add_noise(jnp.full((1, 1, 1), MEAN), jnp.array([49]), jnp.ones((1, 1, 1)))
    grid = grid_for(name, schedule, None, speedup=100)
    result = SAMPLERS[name](lambda x, t, _: jnp.ones_like(x), noised, None, grid)
    assert result.item() == pytest.approx(MEAN + 0.01, abs=1e-4)  # Level 0 keeps noise of 0.01.


def test_cosine_schedule_follows_its_formula():
    def signal(share):
        return np.cos((share + 0.008) / 1.008 * np.pi / 2) ** 2

    betas = sampling.Schedule.cosine(200).betas
    assert np.prod(1 - betas[:100]) == pytest.approx(signal(0.5) / signal(0))
    assert betas[-1] == 0.999
