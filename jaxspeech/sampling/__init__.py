"""Schedules and solvers. A solver takes any denoiser and any condition, and is one `lax.scan`.

schedule = sampling.Schedule.linear(1000)
mel = sampling.plms(denoiser, noise, condition, schedule.strided_grid(steps=20))

With `trajectory=True` each gives all its states, as `solve` does.
"""

from jaxspeech.sampling.ddpm import ddpm
from jaxspeech.sampling.dpm_solver import dpm_solver_multistep, dpm_solver_singlestep, unipc
from jaxspeech.sampling.driver import Denoiser, StagedDenoiser, solve
from jaxspeech.sampling.flow import reflow
from jaxspeech.sampling.guidance import guided, paired
from jaxspeech.sampling.plms import ddim, plms
from jaxspeech.sampling.schedule import Grid, Schedule

__all__ = [
    "Denoiser",
    "Grid",
    "Schedule",
    "StagedDenoiser",
    "ddim",
    "ddpm",
    "dpm_solver_multistep",
    "dpm_solver_singlestep",
    "guided",
    "paired",
    "plms",
    "reflow",
    "solve",
    "unipc",
]
