"""The network one sample at a time, with ring buffers in place of the past."""

import dataclasses
import functools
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

BLOCK = 16
"""Samples whose conditions and distant taps are projected in one product, before their turn."""


class State(NamedTuple):
    """All that streams remember. Every array leads with the batch."""

    time: Array  # [batch]: the samples so far, the same for all
    signal: Array  # [batch]: the last sample as the network reads it,
    audio: Array  # [batch]: and as sound
    near: Array  # [batch, rows, channels]: the earlier inputs of layers that reach into a block,
    far: Array  # and those of the others


@dataclasses.dataclass(frozen=True)
class _Rings:
    """Some layers' earlier inputs, in one array. Each layer's rows are a ring of their own."""

    layers: np.ndarray
    dilations: np.ndarray
    lags: int

    @classmethod
    def near_and_far(cls, config: WaveNetConfig) -> list["_Rings"]:
        dilations, lags = np.array(config.network.dilations), config.network.filter_size - 1
        groups = dilations < BLOCK, dilations >= BLOCK
        return [cls(np.flatnonzero(group), dilations[group], lags) for group in groups]

    @property
    def sizes(self) -> np.ndarray:
        return self.lags * self.dilations

    def read(self, rings: Array, times: Array) -> list[Array]:
        """The taps of `[n]` times, oldest first, each `[layers, batch, n, channels]`."""
        lags = range(self.lags, 0, -1)
        rows = [self._rows(times - lag * self.dilations[:, None]) for lag in lags]
        return [rings.at[:, each].get(mode="promise_in_bounds").swapaxes(0, 1) for each in rows]

    def write(self, rings: Array, times: Array, inputs: Array) -> Array:
        """`inputs` is `[batch, layers, n, channels]`."""
        cells = rings.at[:, self._rows(times)]
        return cells.set(inputs, unique_indices=True, mode="promise_in_bounds")

    def _rows(self, times: Array) -> Array:
        return (self.sizes.cumsum() - self.sizes)[:, None] + times % self.sizes[:, None]


def initial_state(config: WaveNetConfig, batch: int) -> State:
    """Before the first sample, on the host."""
    near, far = (
        np.zeros((batch, rings.sizes.sum(), config.network.channels), np.float32)
        for rings in _Rings.near_and_far(config)
    )
    zeros: Any = np.zeros(batch, np.float32)
    return State(zeros.astype(np.int32), zeros, zeros, *map(jnp.asarray, (near, far)))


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
        size, channels = math.gcd(samples, BLOCK), config.network.channels

        def step(carry: Any, own: Any) -> tuple[Any, Any]:
            (signal, rings), (time, aheads, given) = carry, own
            taps = near.read(rings, time[None])
            x, inputs, skips = self.network.embed(signal), [], 0
            for i, layer in enumerate(self.layers):
                ahead = aheads[i]
                if i in near.layers:
                    past = jnp.concatenate(
                        [tap[list(near.layers).index(i), :, 0] for tap in taps], -1
                    )
                    ahead = ahead + past @ layer.known[: past.shape[-1]]
                inputs.append(x)
                x, skip = layer(x, ahead, precision)
                skips += skip
            inputs = jnp.stack(inputs, 1)
            signal, result = choose(self.network.read_out(skips), given)
            return (signal, near.write(rings, time[None], inputs[:, near.layers, None])), (
                inputs[:, far.layers],
                result,
            )

        def block(state: State, own: Any) -> tuple[State, Array]:
            condition, given = own
            times = state.time[0] + jnp.arange(size)
            taps, aheads = far.read(state.far, times), []
            for i, layer in enumerate(self.layers):
                voice = None if voices is None else voices[i]
                if i in far.layers:
                    aheads.append(
                        layer.ahead(
                            [*(tap[list(far.layers).index(i)] for tap in taps), condition],
                            voice,
                            precision,
                        ).swapaxes(0, 1)
                    )
                else:
                    aheads.append(
                        layer._replace(known=layer.known[near.lags * channels :])
                        .ahead([condition], voice, precision)
                        .swapaxes(0, 1)
                    )
            (signal, rings), (inputs, results) = lax.scan(
                step, (state.signal, state.near), (times, aheads, given.swapaxes(0, 1))
            )
            return State(
                state.time + size,
                signal,
                state.audio,
                rings,
                far.write(state.far, times, inputs.transpose(1, 2, 0, 3)),
            ), results

        def in_blocks(x: Array) -> Array:
            return x.reshape(batch, samples // size, size, *x.shape[2:]).swapaxes(0, 1)

        state, results = lax.scan(block, state, (in_blocks(condition), in_blocks(given)))
        return state, results.reshape(samples, *results.shape[2:]).swapaxes(0, 1)
