"""Glow-TTS at upstream's size, beside PyTorch."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import numpy as np
import torch
from torch import Tensor

import jaxspeech
from benchmarks.conditions import DATA, Conditions, Stepping, check_gradients, gradient_norm
from benchmarks.peers.glow_tts import Peer
from benchmarks.peers.weights import Weights
from benchmarks.timing import OURS, check_agreement, race
from jaxspeech.interop.formats import read_weights_file
from jaxspeech.models.glow_tts.config import DecoderConfig, GlowConfig
from jaxspeech.models.glow_tts.task import GlowTask
from jaxspeech.models.glow_tts.upstream_config import ENGLISH_SYMBOLS
from jaxspeech.models.glow_tts.upstream_keys import key_table
from jaxspeech.text import TextConfig
from jaxspeech.training.recipe import load_recipe

SYMBOLS, FRAMES_PER_TOKEN = len(ENGLISH_SYMBOLS), 4


def prove_peer() -> None:
    path = DATA / "glow_tts" / "G_1.pth"
    stored = read_weights_file(path)["model"]
    weights = Weights({name: torch.tensor(x, requires_grad=True) for name, x in stored.items()})
    config = jaxspeech.load(path).config
    peer, io = Peer(weights, config), dict(np.load(path.with_name("io.npz")))
    tokens, counts, mel, frames, noise = (
        torch.from_numpy(io[name])
        for name in ("tokens", "token_lengths", "mel", "mel_lengths", "noise")
    )
    loss = peer.loss(tokens, counts, mel.transpose(1, 2), frames)
    noise = noise.transpose(1, 2) * float(io["noise_scale"])
    spoken = peer.synthesise(tokens, counts, noise, float(io["length_scale"])).transpose(1, 2)
    error = max(
        check_agreement("The baseline", actual, expected, 1e-4)
        for actual, expected in (
            (spoken.detach().numpy(), io["mel_generated"]),
            (loss.item(), io["mle_loss"] + io["duration_loss"]),
            (gradient_norm(loss, weights.values()), io["grad_norm"]),
        )
    )
    print(f"The Glow-TTS baseline matches upstream's mel, loss and gradient to {error:.0e}.")


@functools.cache
def random_model(precision: str, weight_norm: bool) -> jaxspeech.GlowModel:
    config = GlowConfig(
        precision=precision,
        text=TextConfig(symbols=ENGLISH_SYMBOLS),
        decoder=DecoderConfig(weight_norm=weight_norm),
    )
    params = jax.jit(jaxspeech.GlowModel.init_params, static_argnums=0)(config, jax.random.key(0))
    random = np.random.default_rng(0)
    # Layers that start at zero would hide whatever comes before them.
    params = jax.tree.map(
        lambda x: x if x.any() else 0.02 * random.standard_normal(x.shape, np.float32), params
    )
    last = params["text"]["durations"]["output"]
    last["kernel"] *= 0.01
    last["bias"] = np.full(1, math.log(FRAMES_PER_TOKEN - 0.5), np.float32)
    return jaxspeech.GlowModel(config, jax.device_put(params))


def _peer(model: jaxspeech.GlowModel, conditions: Conditions) -> Peer:
    weights = Weights.from_params(model.params, key_table(model.config))
    return Peer(weights.to(conditions.device), model.config)


def synthesis(conditions: Conditions, batch: int, tokens: int) -> None:
    model, random = random_model(conditions.precision, False), np.random.default_rng(0)
    ids, frames = random.integers(SYMBOLS, size=(batch, tokens)), tokens * FRAMES_PER_TOKEN
    noise = random.standard_normal((batch, frames, 80), np.float32)
    their_inputs = ids, np.full(batch, tokens), noise.swapaxes(1, 2).copy()

    @torch.no_grad()
    def theirs(synthesise: Callable[..., Tensor]) -> np.ndarray:
        with conditions.autocast():
            mel = synthesise(*conditions.tensors(*their_inputs))
        return mel.float().cpu().numpy().swapaxes(1, 2)

    peers = conditions.peers(_peer(model, conditions).synthesise)
    sides = {name: functools.partial(theirs, peer) for name, peer in peers.items()}
    ours = {OURS: lambda: model.generate(tokens=ids, noise=noise, noise_scale=1.0).mel}
    title = f"Glow-TTS synthesis, {batch} x {tokens} tokens to {frames} frames"
    race(title, ours | sides, 3 * conditions.rounds, conditions.tolerance)


def training(conditions: Conditions, batch_size: int, tokens: int, frames: int) -> None:
    model, random = random_model(conditions.precision, True), np.random.default_rng(0)
    batch = {
        "tokens": random.integers(SYMBOLS, size=(batch_size, tokens), dtype=np.int32),
        "token_lengths": np.full(batch_size, tokens, np.int32),
        "mel": random.standard_normal((batch_size, frames, 80), np.float32),
        "lengths": np.full(batch_size, frames, np.int32),
        "speaker": np.zeros(batch_size, np.int32),
    }
    their_inputs = (
        batch["tokens"],
        batch["token_lengths"],
        batch["mel"].swapaxes(1, 2).copy(),
        batch["lengths"],
    )
    task, peer = GlowTask(model.config), _peer(model, conditions)
    parameters = [tensor.requires_grad_() for tensor in peer.weights.values()]

    error = check_gradients(
        conditions,
        jax.jit(jax.value_and_grad(lambda *given: task.losses(*given, None, False).sum()))(
            model.params, batch
        ),
        lambda: peer.loss(*conditions.tensors(*their_inputs)),
        parameters,
    )

    train = dataclasses.replace(load_recipe("glow-tts-ljspeech").train, batch_size=batch_size)
    peer.training = True

    def theirs(loss_of: Callable[..., Tensor], optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        with conditions.autocast():
            loss = loss_of(*conditions.tensors(*their_inputs))
        loss.backward()
        norm = torch.nn.utils.get_total_norm([tensor.grad for tensor in parameters])
        torch.nn.utils.clip_grad_value_(parameters, train.max_grad_value)
        optimizer.step()
        (loss + norm).item()

    adam = functools.partial(torch.optim.Adam, parameters, 1e-6, train.adam_betas, train.adam_eps)
    sides = {
        name: functools.partial(theirs, loss_of, adam(fused=name == "torch.compile"))
        for name, loss_of in conditions.peers(peer.loss).items()
    }
    title = (
        f"Glow-TTS train step, {batch_size} x {tokens} tokens x {frames} frames "
        f"(without dropout, loss and gradient agree to {error:.0e})"
    )
    race(
        title,
        {OURS: Stepping(train, task, model.params, batch)} | sides,
        2 * conditions.rounds,
        None,
    )
