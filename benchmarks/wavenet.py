"""WaveNet's generation at Parakeet's size, beside a lean PyTorch stepper."""

import functools

import jax
import numpy as np
import torch

import jaxspeech
from benchmarks.conditions import DATA, Conditions
from benchmarks.peers.wavenet import Peer
from benchmarks.peers.weights import Weights
from benchmarks.timing import OURS, check_agreement, race
from jaxspeech.models.wavenet.config import WaveNetConfig
from jaxspeech.models.wavenet.parakeet import key_table


def _peer(model: jaxspeech.WaveNetModel, device: str) -> Peer:
    return Peer(Weights.from_params(model.params, key_table(model.config)).to(device), model.config)


def prove_peer() -> None:
    peer = _peer(jaxspeech.load(DATA / "wavenet_mog" / "step-100.pdparams"), "cpu")
    io = {name: torch.tensor(x) for name, x in np.load(DATA / "wavenet_mog" / "io.npz").items()}
    rings, given = peer.new_rings(io["mel"]), torch.nn.functional.pad(io["infer_audio"], (1, 0))
    outputs = [
        peer.step(rings, time, given[:, time], condition)
        for time, condition in enumerate(peer.upsample(io["mel"]))
    ]
    actual, expected = torch.stack(outputs, 1).numpy(), io["infer_output"].numpy()
    error = check_agreement("The baseline", actual, expected, 1e-4)
    print(f"The WaveNet baseline matches upstream's stepping to {error:.0e}.")


@functools.cache
def random_model(precision: str) -> jaxspeech.WaveNetModel:
    config = WaveNetConfig(precision=precision)
    init = jax.jit(jaxspeech.WaveNetModel.init_params, static_argnums=0)
    return jaxspeech.WaveNetModel(config, init(config, jax.random.key(0)))


def generation(conditions: Conditions, batch: int, frames: int) -> None:
    model, random = random_model(conditions.precision), np.random.default_rng(0)
    peer, samples = _peer(model, conditions.device), frames * model.mel.hop
    mel = random.random((batch, frames, model.mel.bins), np.float32)
    noise = 0.1 * random.standard_normal((batch, samples), np.float32)

    @torch.inference_mode()
    def theirs() -> np.ndarray:
        with conditions.autocast():
            return peer.generate(*conditions.tensors(mel, noise)).cpu().numpy()

    sides = {OURS: lambda: model.generate(mel, noise=noise).audio, "PyTorch eager": theirs}
    race(f"WaveNet, {batch} x {samples} samples", sides, conditions.rounds, conditions.tolerance)
