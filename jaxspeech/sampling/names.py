"""The samplers' names, which mean the same for every model."""

import functools
from collections.abc import Callable
from typing import Literal

from jax import Array

from jaxspeech.sampling.ddpm import ddpm
from jaxspeech.sampling.dpm_solver import dpm_solver_multistep, dpm_solver_singlestep, unipc
from jaxspeech.sampling.plms import ddim, plms
from jaxspeech.sampling.schedule import Grid, Schedule

SamplerName = Literal[
    "ddpm",
    "ddim",
    "plms",
    "dpm-solver",
    "dpm-solver++",
    "dpm-solver-multistep",
    "dpm-solver++-singlestep",
    "unipc",
]

SAMPLERS: dict[SamplerName, Callable[..., Array]] = {
    "ddpm": ddpm,
    "ddim": ddim,
    "plms": plms,
    "dpm-solver": functools.partial(dpm_solver_singlestep, form="noise"),
    "dpm-solver++": functools.partial(dpm_solver_multistep, form="data"),
    "dpm-solver-multistep": functools.partial(dpm_solver_multistep, form="noise"),
    "dpm-solver++-singlestep": functools.partial(dpm_solver_singlestep, form="data"),
    "unipc": unipc,
}


def grid_for(sampler: SamplerName, schedule: Schedule, steps: int | None, speedup: int) -> Grid:
    """The grid that upstream gives this sampler. `steps`, if set, takes the place of `speedup`."""
    if sampler in ("ddim", "plms"):
        return schedule.strided_grid(steps, speedup=speedup)
    steps = steps or max(len(schedule) // speedup, 1)
    return schedule.ancestral_grid(steps) if sampler == "ddpm" else schedule.even_grid(steps)
