"""The network one sample at a time, with ring buffers in place of the past."""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxspeech.models.wavenet import coding, distributions
from jaxspeech.models.wavenet.config import WaveNetConfig
from jaxspeech.models.wavenet.network import Layer, Network
from jaxspeech.ops.fusion import compute_once

BLOCK = 8
"""Samples whose conditions and distant taps are projected in one product, before their turn."""
_LONGEST_FUSED_SUM = 5  # Layers. See `compute_once`.


class State(NamedTuple):
    """All that streams remember."""

    time: Array  # []: the samples so far
    signal: Array  # [batch]: the last sample as the network reads it,
    audio: Array  # [batch]: and as sound
    near: Array  # [rows, batch, channels]: the earlier inputs of layers that reach into a block,
    far: Array  # and those of the others


@dataclasses.dataclass(frozen=True)
class _Rings:
    """Some layers' earlier inputs, in one array. Each layer's rows are a ring of their own."""

    layers: list[int]
    dilations: np.ndarray
    lags: int

    @classmethod
    def near_and_far(cls, config: WaveNetConfig) -> list["_Rings"]:
        dilations, lags = np.array(config.network.dilations), config.network.filter_size - 1
        groups = dilations < BLOCK, dilations >= BLOCK
        return [cls(np.flatnonzero(group).tolist(), dilations[group], lags) for group in groups]

    @property
    def sizes(self) -> np.ndarray:
        return self.lags * self.dilations

    def read(self, rings: Array, times: Array) -> dict[int, list[Array]]:
        """Each layer's taps at `[...]` times, oldest first, each `[..., batch, channels]`."""
        rows = (self._rows(times, lag) for lag in range(self.lags, 0, -1))
        taps = [rings.at[jnp.moveaxis(each, -1, 0)].get(mode="promise_in_bounds") for each in rows]
        return {layer: [tap[i] for tap in taps] for i, layer in enumerate(self.layers)}

    def write(self, rings: Array, times: Array, inputs: Array) -> Array:
        """`inputs` is `[..., layers, batch, channels]`."""
        cells = rings.at[self._rows(times, 0)]
        return cells.set(inputs, unique_indices=True, mode="promise_in_bounds")

    def pick(self, inputs: list[Array]) -> Array:
        """Every layer's `[batch, channels]` to these layers' `[layers, batch, channels]`."""
        own = [inputs[layer] for layer in self.layers]
        return jnp.stack(own) if own else jnp.zeros((0, *inputs[0].shape))

    def _rows(self, times: Array, lag: int) -> Array:
        starts = self.sizes.cumsum() - self.sizes
        return starts + (times[..., None] - lag * self.dilations) % self.sizes


def initial_state(config: WaveNetConfig, batch: int) -> State:
    """Silence, before the first sample."""
    near, far = (
        jnp.zeros((rings.sizes.sum(), batch, config.network.channels), jnp.float32)
        for rings in _Rings.near_and_far(config)
    )
    signal, audio = jnp.zeros((2, batch), jnp.float32)
    return State(jnp.zeros((), jnp.int32), signal, audio, near, far)


@flax.struct.dataclass
class Stepper:
    """Conditions are `[batch, samples, bins]`, and voices `[layers, batch, units]` or None."""

    network: Network
    layers: list[Layer]  # Apart, so that no step copies one out of the stack.

    @classmethod
    def of(cls, network: Network) -> "Stepper":
        count = len(network.config.network.dilations)
        layers = [jax.tree.map(operator.itemgetter(i), network.layers) for i in range(count)]
        return cls(network, layers)

    def follow(
        self, state: State, condition: Array, voices: Array | None, audio: Array
    ) -> tuple[State, Array]:
        """Takes in given `[batch, samples]`, and gives the outputs that predicted each."""
        signal = coding.encode(self.network.config.output, audio, state.audio)
        state, outputs = self._scan(state, condition, voices, lambda y, x: (x, y), signal)
        return state._replace(audio=audio[:, -1]), outputs

    def sample(
        self, state: State, condition: Array, voices: Array | None, noise: Array, temperature: Any
    ) -> tuple[State, Array]:
        """Draws `[batch, samples]` of sound, from standard normal `[batch, samples, 2]`."""
        config = self.network.config.output

        def choose(outputs: Array, draws: Array) -> tuple[Array, Array]:
            # The network has never seen a signal beyond full scale.
            signal = distributions.draw(config, outputs, draws, temperature).clip(-1, 1)
            return signal, signal

        draws = distributions.standard_draws(config, noise)
        state, signal = self._scan(state, condition, voices, choose, draws)
        audio = coding.decode(config, signal, state.audio)
        return state._replace(audio=audio[:, -1]), audio

    def _scan(
        self,
        state: State,
        condition: Array,
        voices: Array | None,
        choose: Callable[[Array, Array], tuple[Array, Array]],
        given: Array,
    ) -> tuple[State, Array]:
        """`choose` takes a step's outputs and part of `given` to the next signal and a result."""
        config, (batch, samples, _) = self.network.config, condition.shape
        (near, far), precision = _Rings.near_and_far(config), config.precision
        size = math.gcd(samples, BLOCK)

        def step(state: State, own: Any) -> tuple[State, Any]:
            known, given = own
            for i, taps in near.read(state.near, state.time).items():
                known[i] += self.layers[i].of_past(taps, precision)
            inputs, outputs = self._through_layers(state.signal, known)
            signal, result = choose(outputs, given)
            rings = near.write(state.near, state.time, near.pick(inputs))
            state = state._replace(time=state.time + 1, signal=signal, near=rings)
            return state, (far.pick(inputs), result)

        def block(state: State, own: Any) -> tuple[State, Array]:
            (condition, given), times = own, state.time + jnp.arange(size)
            known = [
                layer.of_condition(condition, None if voices is None else voices[i], precision)
                for i, layer in enumerate(self.layers)
            ]
            for i, taps in far.read(state.far, times).items():
                known[i] += self.layers[i].of_past(taps, precision)
            state, (inputs, results) = lax.scan(step, state, (known, given))
            return state._replace(far=far.write(state.far, times, inputs)), results

        def in_blocks(x: Array) -> Array:
            return x.swapaxes(0, 1).reshape(samples // size, size, batch, *x.shape[2:])

        state, results = lax.scan(block, state, (in_blocks(condition), in_blocks(given)))
        return state, results.reshape(samples, *results.shape[2:]).swapaxes(0, 1)

    def _through_layers(self, signal: Array, known: list[Array]) -> tuple[list[Array], Array]:
        """Each layer's input, and the network's outputs."""
        x, inputs, skips = self.network.embed(signal), [], jnp.zeros(())
        for number, (layer, own) in enumerate(zip(self.layers, known, strict=True), 1):
            inputs.append(x)
            x, skip = layer(x, own, self.network.config.precision)
            skips += skip
            if number % _LONGEST_FUSED_SUM == 0:
                x, skips = compute_once(lambda *sums: sums, x, skips, weights=layer.condition.bias)
        return inputs, self.network.read_out(skips)
