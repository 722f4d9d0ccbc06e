"""What both sides of every race agree on: device, precision and number of rounds."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import loky
import numpy as np
import optax
import torch
from torch import Tensor

from benchmarks.timing import check_agreement
from jaxspeech.data.batches import Batch
from jaxspeech.models.task import Task
from jaxspeech.ops.allocator import reusing_memory
from jaxspeech.ops.precision import Precision
from jaxspeech.training.layout import Layout
from jaxspeech.training.recipe import TrainConfig
from jaxspeech.training.step import Stepper

DATA = Path(__file__).parents[1] / "tests" / "data"


@dataclasses.dataclass(frozen=True)
class Conditions:
    precision: Precision
    rounds: int
    compiled: bool  # Whether torch.compile races too.

    def __post_init__(self) -> None:
        torch.manual_seed(0)
        torch.backends.cuda.matmul.allow_tf32 = self.precision != "float32"
        torch.backends.cudnn.allow_tf32 = self.precision != "float32"

    @property
    def device(self) -> str:
        return "cuda" if jax.default_backend() == "gpu" else "cpu"

    @property
    def tolerance(self) -> float:
        return {"float32": 1e-4, "tensorfloat32": 1e-2, "bfloat16": 5e-2}[self.precision]

    def tensors(self, *arrays: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(array).to(self.device) for array in arrays]

    def autocast(self) -> contextlib.AbstractContextManager[object]:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.precision == "bfloat16")

    def peers(self, function: Callable[..., Tensor]) -> dict[str, Callable[..., Tensor]]:
        peers = {"PyTorch eager": function}
        if self.compiled:
            graph = torch.compile(function, mode="reduce-overhead", dynamic=False)
            peers["torch.compile"] = lambda *inputs: graph(*inputs).clone()
        return peers


def gradient_norm(loss: Tensor, parameters: Iterable[Tensor]) -> float:
    gradients = torch.autograd.grad(loss, list(parameters))
    return torch.stack([gradient.double().norm() for gradient in gradients]).norm().item()


def check_gradients(
    conditions: Conditions,
    ours: tuple[jax.Array, dict],
    their_loss: Callable[[], Tensor],
    parameters: Iterable[Tensor],
) -> float:
    """How far our loss and its gradient's norm are from the peer's."""
    with conditions.autocast():
        expected = their_loss()
    (loss, gradients), norm = ours, gradient_norm(expected, parameters)
    return max(
        check_agreement("The loss", float(loss), expected.item(), conditions.tolerance),
        check_agreement("The gradient", optax.tree.norm(gradients), norm, conditions.tolerance),
    )


class Stepping:
    """One train step per call, from a copy of `params`, with the batch coming from the host.

    It has a process of its own, because `train` sets up the allocator, and upstream does not.
    """

    def __init__(self, config: TrainConfig, task: Task, params: dict, batch: Batch) -> None:
        given = config, task, jax.device_get(params), batch
        self._pool = loky.ProcessPoolExecutor(1, initializer=_start_stepping, initargs=given)
        self.process = self._pool.submit(os.getpid).result()

    def __call__(self) -> None:
        self._pool.submit(_take_step).result()


def _start_stepping(*given: Any) -> None:
    def steps(config: TrainConfig, task: Task, params: dict, batch: Batch) -> Iterator[None]:
        with reusing_memory():
            stepper = Stepper(config, task, Layout.over(jax.devices()[:1]))
            state = stepper.new_state(params)
            while True:
                state, _ = stepper.step(state, stepper.layout.place(batch), 1)
                jax.block_until_ready(state)
                yield

    global _steps
    _steps = steps(*given)


def _take_step() -> None:
    next(_steps)
