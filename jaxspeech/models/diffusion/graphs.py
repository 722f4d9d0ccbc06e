"""Upstream's ONNX graphs, as thin channel-first wrappers around the Flax modules and solvers."""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxspeech.interop.onnx_graphs import Graph, Input
from jaxspeech.models.denoising.diffusion import Diffusion
from jaxspeech.models.diffusion.model import DiffusionModel
from jaxspeech.models.export_form import check_form, example
from jaxspeech.ops.backend import lowering_for
from jaxspeech.sampling.driver import StagedDenoiser, as_float32
from jaxspeech.sampling.moves import moves_between
from jaxspeech.sampling.plms import plms_memory, plms_plan, plms_step

_FORM = {
    "network.kind": "diffnet",
    "objective": "diffusion",
    "conditioner.speaker_embedding_width": None,
}
_FRAMES, _UNITS, _CHECKED_STEPS = 37, 23, 6


def to_graphs(model: DiffusionModel, log10: bool | None) -> dict[str, Graph]:
    config = model.config
    check_form(config, "Upstream's ONNX graphs", _FORM)
    if log10 is None:
        log10 = bool(config.origin and config.origin.vocoder == "nsf-hifigan-log10")
    parts, process = _Parts(model, log10), config.diffusion
    depth = max(process.trained_levels, 2)
    speedup = max(depth // _CHECKED_STEPS, 1)
    noise, other = (Input(x, {3: "frames"}) for x in example(2, 1, 1, config.bins, _FRAMES))
    condition = Input(example(1, config.network.condition_width, _FRAMES), {2: "frames"})
    time, earlier, stride, levels = (
        Input(np.array([n], np.int64)) for n in (depth - 1, depth // 3, speedup, depth)
    )

    def graph(function: Callable[..., Array], output: str, **inputs: Input) -> Graph:
        expected = function(*(jnp.asarray(each.example) for each in inputs.values()))
        return Graph(function, inputs, output, np.asarray(expected))

    graphs = {}
    if conditioner := config.conditioner:
        track, speakers = np.abs(example(1, _FRAMES)), len(conditioner.speakers)
        mix = {"spk_mix": Input(example(_FRAMES, speakers), {0: "frames"})} if speakers > 1 else {}
        graphs["encoder"] = graph(
            parts.encode,
            "mel_pred",
            hubert=Input(example(1, _UNITS, conditioner.unit_width), {1: "units"}),
            mel2ph=Input(np.arange(_FRAMES, dtype=np.int64)[None] % (_UNITS + 1), {1: "frames"}),
            f0=Input(200 * track, {1: "frames"}),
            volume=Input(track, {1: "frames"}),
            **mix,
        )
    graphs["denoise"] = graph(
        parts.denoise, "noise_pred", noise=noise, time=time, condition=condition
    )
    graphs["pred"] = graph(
        parts.move, "noise_pred_o", noise=noise, noise_pred=other, time=time, time_prev=earlier
    )
    graphs["after"] = graph(parts.finish, "mel_out", x=noise)
    inputs = {"condition": condition, "noise": noise, "pndm_speedup": stride, "K_steps": levels}
    expected = parts.generate(condition.example, noise.example, speedup, depth)
    return graphs | {"diffusion": Graph(parts.sample, inputs, "mel", expected)}


class _Parts:
    """A state is `[1, 1, bins, frames]`, a condition `[1, width, frames]` and a level `[1]`."""

    def __init__(self, model: DiffusionModel, log10: bool) -> None:
        self._model, self._process = model, model.config.diffusion
        self._scale = 1 / math.log(10) if log10 else 1.0
        self._levels = self._process.noise_schedule.grid(np.arange(self._process.timesteps))
        self._module = model.module.bind({"params": model.params})
        with lowering_for("onnx"):
            self._layers = self._module.network.stage()
        network, variables = self._module.network.unbind()
        self._apply = cast(Any, functools.partial(network.apply, variables))
        self._denoiser = Diffusion(self._process).as_noise_predictor(
            StagedDenoiser(
                functools.partial(self._apply, method="embed_time"),
                functools.partial(self._apply, method="predict"),
            )
        )

    def encode(
        self, units: Array, chosen: Array, f0: Array, volume: Array, mix: Array | None = None
    ) -> Array:
        """`chosen` numbers each frame's unit from 1, and 0 stands for none."""
        frames = jnp.pad(units[0], ((1, 0), (0, 0))).at[chosen[0]].get(mode="promise_in_bounds")
        # Every frame is an item of its own, so that it can have its own speakers.
        condition = self._module.condition(frames[:, None], f0.T, volume.T, mix)
        return condition.transpose(1, 2, 0)

    def denoise(self, x: Array, level: Array, condition: Array) -> Array:
        return _to_state(self._predict(_from_state(x), level, self._prepare(condition)))

    def move(self, x: Array, noise: Array, level: Array, earlier: Array) -> Array:
        return self._move(level[0], earlier[0])(x, noise)

    def finish(self, x: Array) -> Array:
        return self._to_mel(_from_state(x))

    def sample(self, condition: Array, noise: Array, speedup: Array, depth: Array) -> Array:
        """`Schedule.strided_grid` and `sampling.plms`, for levels that only a run knows."""
        prepared, x, last = self._prepare(condition), _from_state(noise), depth[0] - 1
        stride = jnp.maximum(jnp.minimum(speedup[0], last), 1)
        moves = lax.div(last, stride)

        def call(state: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
            number, x, memory = state
            start, node, blend, redo = plms_plan(number)
            prediction = self._predict(x, ((moves - node) * stride)[None], prepared)
            move = self._move((moves - start) * stride, (moves - start - 1) * stride)
            return number + 1, *plms_step(x, prediction, memory, (move, as_float32(blend), redo))

        first = jnp.zeros_like(moves), x, plms_memory(x)
        return self._to_mel(lax.while_loop(lambda state: state[0] <= moves, call, first)[1])

    def generate(
        self, condition: np.ndarray, noise: np.ndarray, speedup: int, depth: int
    ) -> np.ndarray:
        """What `sample` must give, by the model's own sampler."""
        level, process = jnp.array([depth - 1]), self._process
        # A shallow run that noises this mel by nothing starts from the same state.
        start = process.denormalise(_from_state(noise) / process.noise_schedule.scales(level)[0])
        mel = self._model.generate(
            condition=condition.swapaxes(1, 2),
            mel=start,
            noise=jnp.zeros_like(start),
            k_step=depth,
            sampler="plms",
            speedup=speedup,
        ).mel
        return mel.swapaxes(1, 2) * self._scale

    def _prepare(self, condition: Array) -> Any:
        return self._apply(condition.swapaxes(1, 2), self._layers, method="prepare")

    def _predict(self, x: Array, level: Array, prepared: Any) -> Array:
        return self._denoiser(x, level.astype(jnp.float32), prepared)

    def _move(self, level: Array, earlier: Array) -> Any:
        return jax.tree.map(as_float32, moves_between(self._levels, level, earlier))

    def _to_mel(self, x: Array) -> Array:
        return self._process.denormalise(x).swapaxes(1, 2) * self._scale


def _from_state(state: Any) -> Array:
    return state[0].swapaxes(1, 2)


def _to_state(x: Array) -> Array:
    return x.swapaxes(1, 2)[None]
