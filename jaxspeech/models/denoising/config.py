"""The settings that choose a network, an objective and a sampler."""

from typing import Annotated, Any, Literal

from pydantic import Field, Tag

from jaxspeech.errors import InputError, some_of, suggest
from jaxspeech.models import inputs
from jaxspeech.models.base import ModelConfig
from jaxspeech.models.denoising.diffnet import DiffNet
from jaxspeech.models.denoising.diffusion import Diffusion, Process
from jaxspeech.models.denoising.dit import DiT, DiTConfig
from jaxspeech.models.denoising.flow import USUAL_STEPS, Flow
from jaxspeech.models.denoising.objective import Objective, Run
from jaxspeech.sampling.flow import FlowSampler
from jaxspeech.sampling.names import SamplerName
from jaxspeech.settings import Depth, Rows, Settings, Size

MOST_FLOW_STEPS = 10_000


class DiffNetConfig(Settings):
    kind: Literal["diffnet"] = "diffnet"
    channels: Annotated[Size, Field(ge=4, multiple_of=2)] = 512
    layers: Depth = 20
    condition_width: Size = 256
    dilation_cycle: Annotated[Size, Field(ge=1, le=16)] = 1

    def describe(self) -> str:
        return (
            f"DiffNet, {self.layers} layers x {self.channels} channels, "
            f"dilation cycle {self.dilation_cycle}, condition width {self.condition_width}"
        )


NetworkConfig = Annotated[DiffNetConfig, Tag("diffnet")] | Annotated[DiTConfig, Tag("dit")]


class SamplingConfig(Settings):
    """What `generate` does unless it is told otherwise."""

    sampler: Literal[SamplerName, FlowSampler] = "dpm-solver++"
    steps: Annotated[int, Field(ge=1, le=MOST_FLOW_STEPS)] | None = None
    speedup: Rows = 10  # A diffusion's noise levels per step, if `steps` is not set.
    clip: bool = True  # Whether DDPM holds its estimates of the normalised data to [-1, 1].


class DenoisingConfig(ModelConfig):
    """A family gives these their defaults."""

    network: NetworkConfig
    objective: Literal["diffusion", "flow"]
    diffusion: Process
    sampling: SamplingConfig

    def __post_init__(self) -> None:
        if self.sampling.sampler not in (known := self.build_objective().samplers):
            raise ValueError(
                f"sampling.sampler is {self.sampling.sampler}, which cannot sample a "
                f"{self.objective}. Set it to one of: {some_of(known)}."
            )

    def build_objective(self) -> Objective:
        return Flow() if self.objective == "flow" else Diffusion(self.diffusion)

    def build_network(self, features: int) -> DiffNet | DiT:
        sizes, time_scale = self.network, self.build_objective().time_scale
        if isinstance(sizes, DiTConfig):
            return DiT(features, sizes, self.precision, time_scale, self.remat)
        shape = sizes.channels, sizes.layers, sizes.condition_width, sizes.dilation_cycle
        return DiffNet(features, *shape, self.precision, time_scale, self.remat)

    def plan_run(self, sampler: Any, steps: Any, speedup: Any = None, depth: float = 1.0) -> Run:
        """Checks `generate`'s arguments, and fills in the defaults."""
        defaults, known = self.sampling, list(self.build_objective().samplers)
        sampler = defaults.sampler if sampler is None else sampler
        if sampler not in known:
            raise InputError(
                f"Unknown sampler {sampler!r} for a {self.objective}. "
                f"{suggest(str(sampler), known)}"
            )
        if speedup is not None and self.objective == "flow":
            raise InputError("A flow has no noise levels to skip. Pass `steps`, not `speedup`.")
        if speedup is not None and steps is not None:
            raise InputError("Pass either `steps` or `speedup`, not both.")
        most = (
            MOST_FLOW_STEPS if self.objective == "flow" else self.diffusion.levels(depth, sampler)
        )
        if speedup is None:
            speedup = 1 if sampler == "ddpm" else defaults.speedup
            if steps is None and defaults.steps:
                steps = min(defaults.steps, most)
        return Run(
            sampler=sampler,
            steps=None if steps is None else inputs.whole_number("steps", steps, 1, most),
            speedup=inputs.whole_number("speedup", speedup, 1, 2**31),
            depth=depth,
            clip=defaults.clip,
        )

    def facts(self) -> dict[str, str]:
        process, sampling, facts = (
            self.diffusion,
            self.sampling,
            {"network": self.network.describe()},
        )
        if self.objective == "flow":
            steps = sampling.steps or USUAL_STEPS
            return facts | {"flow": "rectified", "sampler": f"{sampling.sampler}, {steps} steps"}
        facts["diffusion"] = (
            f"{process.timesteps} levels, {process.schedule} schedule, "
            f"{process.prediction} prediction"
        )
        if process.trained_levels < process.timesteps:
            facts["diffusion"] += f", shallow-only up to {process.trained_levels}"
        pace = f"{sampling.steps} steps" if sampling.steps else f"speedup {sampling.speedup}"
        return facts | {"sampler": f"{sampling.sampler}, {pace}"}
