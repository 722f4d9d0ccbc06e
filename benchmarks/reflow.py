"""The rectified-flow DiT at upstream's size and in upstream's form, beside PyTorch."""

import functools
from collections.abc import Callable

import jax
import numpy as np
import torch
from torch import Tensor

import jaxspeech
from benchmarks.conditions import DATA, Conditions, Stepping, check_gradients
from benchmarks.peers.reflow import Peer
from benchmarks.peers.weights import Weights
from benchmarks.timing import OURS, check_agreement, race
from jaxspeech.models.reflow.importer import key_table
from jaxspeech.models.reflow.task import ReflowTask
from jaxspeech.training.recipe import load_recipe

STEPS, PROMPT = 32, 128
RECIPE = load_recipe("reflow-upstream", ["model.condition_dropout=0"])


def _peer(model: jaxspeech.ReflowModel, device: str) -> Peer:
    return Peer(Weights.from_params(model.params, key_table(model.config)).to(device), model.config)


def prove_peer() -> None:
    peer = _peer(jaxspeech.load(DATA / "reflow" / "model.ckpt"), "cpu")
    io = dict(np.load(DATA / "reflow" / "io.npz"))
    longest = [io["lengths"].argmax()]
    given = (torch.from_numpy(io[name][longest]) for name in ("phones", "bert", "prompt", "noise"))
    sample = peer.sample(peer.velocity, int(io["steps"]), *given).numpy()
    error = check_agreement("The baseline", sample, io["sample"][longest], 1e-4)
    print(f"The DiT baseline matches upstream's sample to {error:.0e}.")


@functools.cache
def random_model(precision: str) -> jaxspeech.ReflowModel:
    init = jax.jit(jaxspeech.ReflowModel.init_params, static_argnums=0)
    model = jaxspeech.ReflowModel(RECIPE.model, init(RECIPE.model, jax.random.key(0)))
    return model.with_precision(precision)


def _random_batch(batch: int, positions: int) -> dict[str, np.ndarray]:
    random, config = np.random.default_rng(0), RECIPE.model
    normal = functools.partial(random.standard_normal, dtype=np.float32)
    return {
        "phones": random.integers(config.phones, size=(batch, positions), dtype=np.int32),
        "bert": normal((batch, positions, config.bert_width)),
        "latent": normal((batch, positions, config.latent_width)),
        "prompt": normal((batch, PROMPT, config.latent_width)),
        "quantile": random.random(batch, np.float32),
        "noise": normal((batch, positions, config.latent_width)),
    }


def sampling(conditions: Conditions, batch_size: int, positions: int) -> None:
    model, batch = random_model(conditions.precision), _random_batch(batch_size, positions)
    peer = _peer(model, conditions.device)
    *given, noise = (batch[name] for name in ("phones", "bert", "prompt", "noise"))

    @torch.no_grad()
    def theirs(velocity: Callable[..., Tensor]) -> np.ndarray:
        with conditions.autocast():
            latent = peer.sample(velocity, STEPS, *conditions.tensors(*given, noise))
        return latent.float().cpu().numpy()

    networks = conditions.peers(peer.velocity)
    sides = {name: functools.partial(theirs, network) for name, network in networks.items()}
    ours = {OURS: lambda: model.generate(*given, STEPS, noise=noise).latent}
    title = f"DiT, Euler, {STEPS} steps, {batch_size} x {positions} positions"
    race(title, ours | sides, conditions.rounds, conditions.tolerance)


def training(conditions: Conditions, batch_size: int, positions: int) -> None:
    model, batch = random_model(conditions.precision), _random_batch(batch_size, positions)
    peer, train = _peer(model, conditions.device), RECIPE.train
    parameters = [tensor.requires_grad_() for tensor in peer.weights.values()]

    def loss(params: dict, batch: dict) -> jax.Array:
        module = model.module.bind({"params": params})
        condition = module.condition(batch["phones"], batch["bert"], module.style(batch["prompt"]))
        return module.loss(batch["latent"], condition, batch["quantile"], batch["noise"])

    error = check_gradients(
        conditions,
        jax.jit(jax.value_and_grad(loss))(model.params, batch),
        lambda: peer.loss(*conditions.tensors(*batch.values())),
        parameters,
    )
    del batch["noise"]
    peer.training = True

    def theirs(loss_of: Callable[..., Tensor], optimizer: torch.optim.Optimizer) -> None:
        phones, bert, latent, prompt, t = conditions.tensors(*batch.values())
        optimizer.zero_grad()
        with conditions.autocast():
            loss = loss_of(phones, bert, latent, prompt, t, torch.randn_like(latent))
        loss.backward()
        optimizer.step()
        loss.item()

    settings = train.learning_rate, train.adam_betas, train.adam_eps, train.weight_decay
    adamw = functools.partial(torch.optim.AdamW, parameters, *settings)
    sides = {
        name: functools.partial(theirs, loss_of, adamw(fused=name == "torch.compile"))
        for name, loss_of in conditions.peers(peer.loss).items()
    }
    lengths = {
        name: np.full(batch_size, size, np.int32)
        for name, size in (("lengths", positions), ("prompt_lengths", PROMPT))
    }
    title = (
        f"DiT train step, {batch_size} x {positions} positions "
        f"(without dropout, loss and gradient agree to {error:.0e})"
    )
    ours = {OURS: Stepping(train, ReflowTask(model.config), model.params, batch | lengths)}
    race(title, ours | sides, 2 * conditions.rounds, None)
