"""HiFi-GAN V1 beside PyTorch."""

import functools
from collections.abc import Callable

import jax
import numpy as np
import torch
from torch import Tensor

import jaxspeech
from benchmarks.conditions import DATA, Conditions
from benchmarks.peers.hifigan import generate
from benchmarks.peers.weights import Weights
from benchmarks.timing import OURS, check_agreement, race
from jaxspeech.models.hifigan.config import HifiGanConfig
from jaxspeech.models.hifigan.importer import key_table


def prove_peer() -> None:
    path, io = DATA / "hifigan" / "g_00000001", np.load(DATA / "hifigan" / "io.npz")
    weights, mel = Weights(torch.load(path)["generator"]), torch.from_numpy(io["mel"])
    audio = generate(weights, jaxspeech.load(path).config, mel.transpose(1, 2))
    error = check_agreement("The baseline", audio.numpy(), io["audio"], 1e-4)
    print(f"The HiFi-GAN baseline matches upstream's output to {error:.0e}.")


@functools.cache
def random_model(precision: str) -> jaxspeech.HifiGanModel:
    config = HifiGanConfig(precision=precision)
    params = jax.jit(jaxspeech.HifiGanModel.init_params, static_argnums=0)(
        config, jax.random.key(0)
    )
    # Strong enough for the mel, and not the biases, to decide the output.
    return jaxspeech.HifiGanModel(
        config, jax.tree.map(lambda x: x * (1.5 if x.ndim > 1 else 1), params)
    )


def vocoding(conditions: Conditions, batch: int, frames: int) -> None:
    model = random_model(conditions.precision)
    weights = Weights.from_params(model.params, key_table(model.config)).to(conditions.device)
    mel = np.random.default_rng(0).uniform(-11, 1, (batch, frames, 80)).astype(np.float32)

    @torch.no_grad()
    def theirs(network: Callable[..., Tensor]) -> np.ndarray:
        with conditions.autocast():
            return network(*conditions.tensors(mel.swapaxes(1, 2).copy())).float().cpu().numpy()

    networks = conditions.peers(functools.partial(generate, weights, model.config))
    sides = {name: functools.partial(theirs, network) for name, network in networks.items()}
    ours = {OURS: lambda: model.generate(mel).audio}
    title = f"HiFi-GAN V1, {batch} x {frames} frames"
    race(title, ours | sides, conditions.rounds, conditions.tolerance)
