"""The flow between mels and latents: a stack of blocks over squeezed frames."""

import operator
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxspeech.layers.gated import WORTH_KEEPING
from jaxspeech.layers.remat import keeping
from jaxspeech.layers.staging import STAGED, stage
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.flows import FlowBlock
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout
from jaxspeech.ops.fusion import read_once
from jaxspeech.ops.masks import sequence_mask
from jaxspeech.ops.squeeze import squeeze, unsqueeze
from jaxspeech.programs import program

Variables = dict[str, Any]


class Decoder(nn.Module):
    """Mels to latents, scanning over blocks whose parameters are stacked on a first axis."""

    config: GlowConfig

    @nn.compact
    def __call__(
        self,
        mel: Array,
        lengths: Array,
        voice: Array | None,
        dropout: Dropout = NO_DROPOUT,
        calibrate: bool = False,
    ) -> tuple[Array, Array, Array]:
        """The latent `[batch, frames, bins]`, its lengths and its log-determinant `[batch]`.

        Frames and lengths are rounded down to a multiple of the squeeze.
        """
        config = self.config.decoder
        x, lengths = squeeze(mel, lengths, config.squeeze)
        mask = sequence_mask(lengths, x.shape[1])

        def run(block: FlowBlock, x: Array, number: Array) -> tuple[Array, Array]:
            own, _ = read_once((dropout.at(number), x[0, 0]))
            return block(x, own, mask, voice, calibrate)

        if not (calibrate or self.is_initializing()):
            run = nn.map_variables(run, "params", read_once)
        policy = keeping(WORTH_KEEPING, self.config.remat)
        run_all = nn.scan(
            nn.remat(run, prevent_cse=False, policy=policy),
            variable_axes={"params": 0},
            split_rngs={"params": True},
        )
        x, logdets = run_all(_block(self.config, name="blocks"), x, jnp.arange(config.blocks))
        return *unsqueeze(x, lengths, config.squeeze), logdets.sum(0)


def _block(config: GlowConfig, **module: Any) -> FlowBlock:
    channels = config.mel.bins * config.decoder.squeeze
    return FlowBlock(channels, config.decoder, config.precision, **module)


def stage_blocks(config: GlowConfig, params: Variables) -> list[Variables]:
    """The decoder's parameters as `invert` takes them."""
    stacked = params["blocks"]
    # NumPy's where that can be, since loading JAX's linear algebra takes longer than speaking.
    matrices = stacked["mixing"]["matrix"]
    inverses = (jnp if isinstance(matrices, jax.core.Tracer) else np).linalg.inv(matrices)
    return [_stage_block(config, stacked, i, inverse) for i, inverse in enumerate(inverses)]


@program(0)
def _stage_block(
    config: GlowConfig, stacked: Variables, number: Array, inverse: Array
) -> Variables:
    block, params = _block(config, parent=None), jax.tree.map(operator.itemgetter(number), stacked)
    voice = jnp.zeros((1, config.speaker_width)) if len(config.speakers) > 1 else None
    frame = jnp.zeros((1, 1, block.channels)), jnp.ones((1, 1), bool), voice
    known = {"mixing": {"inverse": inverse}}
    return {"params": params, STAGED: stage(block, params, *frame, method="inverse", known=known)}


def invert(
    config: GlowConfig, blocks: Sequence[Variables], z: Array, lengths: Array, voice: Array | None
) -> Array:
    """Latents `[batch, frames, bins]` to mels.

    Outside `jit`, every block runs the same small program on weights that are never copied. A scan
    would copy them at each call, and one unrolled program would take far longer to compile.
    """
    for variables in reversed(blocks):
        z = _invert_block(config, variables, z, lengths, voice)
    return z


@program(0)
def _invert_block(
    config: GlowConfig, variables: Variables, z: Array, lengths: Array, voice: Array | None
) -> Array:
    x, lengths = squeeze(z, lengths, config.decoder.squeeze)
    mask = sequence_mask(lengths, x.shape[1])
    x = _block(config, parent=None).bind(variables).inverse(x, mask, voice)
    return unsqueeze(x, lengths, config.decoder.squeeze)[0]
