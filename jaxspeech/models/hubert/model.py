"""The friendly object: sound at 16 kHz in, content units out."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxspeech.buckets import resize, round_up
from jaxspeech.errors import InputError
from jaxspeech.layers.staging import STAGED, stage
from jaxspeech.models import inputs
from jaxspeech.models.base import Model, Params
from jaxspeech.models.dispatch import Dispatcher
from jaxspeech.models.hubert.config import SAMPLE_RATE, HubertConfig
from jaxspeech.models.hubert.network import Hubert
from jaxspeech.models.results import UnitsResult
from jaxspeech.programs import program

MOST_SECONDS = 300  # Of one item: attention takes time with the square of it.
PIECE, CONTEXT = 1536, 128  # Frames that `encode` takes at once, and how many only give context.


class HubertModel(Model[HubertConfig]):
    @classmethod
    def init_params(cls, config: HubertConfig, key: Array) -> Params:
        return dict(Hubert(config).init(key, jnp.zeros((1, config.window)))["params"])

    @property
    def module(self) -> Hubert:
        return Hubert(self.config)

    def generate(
        self,
        audio: ArrayLike,
        *,
        lengths: ArrayLike | None = None,
        layer: int | None = None,
        project: bool = False,
    ) -> UnitsResult:
        """Encodes a batch. An item that is too short for one frame is padded with silence.

        Args:
            audio: `[batch, samples]` at 16 kHz.
            lengths: `[batch]` in samples. Whatever lies beyond them is ignored.
            layer: Whose output to give: 0 is the Transformer's input, and the default its last.
            project: Whether that then passes the final projection.
        """
        config, hop, layers = self.config, self.config.hop, self.config.transformer.layers
        layer = inputs.whole_number("layer", layers if layer is None else layer, 0, layers)
        if project and not config.projection:
            raise InputError(
                "These weights have no final projection. Use ContentVec's or HuBERT's that do."
            )
        array = inputs.float_array("audio", audio, batch=None, samples=None)
        samples = inputs.item_lengths(lengths, *array.shape)
        if samples.max() > MOST_SECONDS * SAMPLE_RATE:
            raise InputError(f"One item may last {MOST_SECONDS} s. Use `encode`, which cuts it up.")
        array = inputs.sequence("audio", array, samples, batch=None, samples=None)
        samples = samples.clip(config.window)
        hops = resize(array, len(array), round_up(int(samples.max()), hop)).reshape(
            len(array), -1, hop
        )
        function = functools.partial(_encode, config, layer, bool(project))
        given = {"audio": hops}, {"samples": samples}, -(-samples // hop)
        frames = (samples - config.window) // hop + 1
        return UnitsResult(
            self._dispatcher.run(function, self.params, *given)[:, : frames.max()], frames
        )

    def encode(
        self, recording: np.ndarray, layer: int | None = None, project: bool = False
    ) -> np.ndarray:
        """`[samples]` of any length to `[frames, width]`, in pieces of 30 s that overlap."""
        hop, pieces, done = self.config.hop, list[np.ndarray](), 0
        while True:
            first = max(done - CONTEXT, 0)
            piece = recording[None, first * hop : (first + PIECE) * hop]
            units = self.generate(piece, layer=layer, project=project).units[0]
            if (first + PIECE) * hop >= len(recording):
                return np.concatenate([*pieces, units[done - first :]])
            pieces.append(units[done - first : PIECE - CONTEXT])
            done = first + PIECE - CONTEXT

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(functools.partial(_with_staged, self.config))

    def facts(self) -> dict[str, str]:
        config, sizes = self.config, self.config.transformer
        projection = f", or {config.projection} projected" if config.projection else ""
        rate = SAMPLE_RATE / config.hop
        return {
            "network": f"{sizes.layers} layers x {sizes.channels} channels, {sizes.heads} heads",
            "output": f"{rate:g} units a second, {sizes.channels} wide{projection}",
        }


def _with_staged(config: HubertConfig, params: Params) -> dict[str, Any]:
    return {"params": params, STAGED: _stage(config, params)}


@program(0)
def _stage(config: HubertConfig, params: Params) -> Any:
    return stage(Hubert(config), params, jnp.zeros((1, config.window)))


@program(0, 1, 2)
def _encode(
    config: HubertConfig, layer: int, project: bool, variables: Any, batch: dict[str, Array]
) -> Array:
    audio = batch["audio"].reshape(len(batch["audio"]), -1)
    return Hubert(config).bind(variables)(audio, batch["samples"], layer, project)
