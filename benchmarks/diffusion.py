"""The diffusion model at upstream's size, beside PyTorch and ONNX Runtime."""

import copy
import functools
import itertools
import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import torch
import yaml
from torch import Tensor

import jaxspeech
from benchmarks.conditions import DATA, Conditions, Stepping, check_gradients, gradient_norm
from benchmarks.peers.diffusion import Peer
from benchmarks.timing import OURS, check_agreement, race
from jaxspeech.models.denoising.objective import Run
from jaxspeech.models.diffusion.task import DiffusionTask
from jaxspeech.training.checkpoints import Checkpoints
from jaxspeech.training.layout import Layout
from jaxspeech.training.recipe import load_recipe
from jaxspeech.training.step import Stepper

REFERENCE = DATA / "sovits_diffusion"
CONTROLS = ("units", "f0", "volume", "speaker")
UNITS, BINS, SPEAKERS, TIMESTEPS, STEPS = 768, 128, 2, 1000, 10


def prove_peer() -> None:
    """Shows that the baseline gives upstream's numbers."""
    peer = Peer(units=20, bins=24, channels=32, layers=4, hidden=16, speakers=3, timesteps=100)
    weights = torch.load(REFERENCE / "model_2000.pt", weights_only=True)["model"]
    peer.load_state_dict({name: weights[name] for name in peer.state_dict()})
    io = {name: torch.from_numpy(array) for name, array in np.load(REFERENCE / "io.npz").items()}
    condition = peer.condition(io["units"], io["f0"][..., 0], io["volume"][..., 0], io["speaker"])
    loss = peer.loss(condition, io["ref_mel"], io["t"], io["noise"])
    results = {
        "mel_plms": peer.plms(condition, io["noise"], 10, peer.decoder.denoise_fn).numpy(),
        "loss": loss.item(),
        "grad_norm": gradient_norm(loss, peer.parameters()),
    }
    error = max(
        check_agreement(name, value, io[name].numpy(), 1e-4) for name, value in results.items()
    )
    print(f"The DiffNet baseline matches upstream's PLMS, loss and gradient norm to {error:.0e}.")


def _random_batch(batch: int, frames: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {
        "units": random.standard_normal((batch, frames, UNITS), np.float32),
        "f0": random.uniform(100, 400, (batch, frames)).astype(np.float32),
        "volume": random.random((batch, frames), np.float32),
        "speaker": random.integers(SPEAKERS, size=batch, dtype=np.int32),
        "mel": random.uniform(-12, 2, (batch, frames, BINS)).astype(np.float32),
        "noise": random.standard_normal((batch, frames, BINS), np.float32),
        "t": random.integers(TIMESTEPS, size=batch, dtype=np.int32),
    }


class Contest:
    """One set of random weights, in PyTorch and imported from its checkpoint."""

    def __init__(self, conditions: Conditions) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        self.conditions, self.device = conditions, conditions.device
        self.folder = folder = Path(self._scratch.name)
        self.peer = Peer(
            units=UNITS,
            bins=BINS,
            channels=512,
            layers=20,
            hidden=256,
            speakers=SPEAKERS,
            timesteps=TIMESTEPS,
        )
        self.checkpoint = folder / "model_0.pt"
        torch.save({"model": self.peer.state_dict()}, self.checkpoint)
        config = {"data": {"sampling_rate": 44100, "block_size": 512}}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        self.model = jaxspeech.load(self.checkpoint).with_precision(conditions.precision)
        self.peer.to(self.device)

    def _tensors(self, batch: dict[str, np.ndarray], *names: str) -> list[Tensor]:
        return self.conditions.tensors(*(batch[name] for name in names))

    def sampling(self, batch_size: int, frames: int) -> None:
        batch = _random_batch(batch_size, frames)

        def ours() -> np.ndarray:
            controls = (batch[name] for name in CONTROLS)
            return self.model.generate(
                *controls, sampler="plms", steps=STEPS, noise=batch["noise"]
            ).mel

        self._race("", batch, ours)

    def _race(self, how: str, batch: dict[str, np.ndarray], ours: Callable[[], np.ndarray]) -> None:
        batch_size, frames = batch["f0"].shape

        @torch.no_grad()
        def theirs(denoise: Callable[..., Tensor]) -> np.ndarray:
            *controls, noise = self._tensors(batch, *CONTROLS, "noise")
            with self.conditions.autocast():
                condition = self.peer.condition(*controls)
                return self.peer.plms(condition, noise, TIMESTEPS // STEPS, denoise).cpu().numpy()

        denoisers = self.conditions.peers(self.peer.decoder.denoise_fn)
        if self.device == "cpu" and self.conditions.precision == "float32":
            denoisers["ONNX Runtime"] = self._onnx_denoiser
        sides = {name: functools.partial(theirs, denoise) for name, denoise in denoisers.items()}
        title = f"DiffNet, {STEPS} PLMS steps, {how}{batch_size} x {frames} frames"
        race(title, {OURS: ours} | sides, self.conditions.rounds, self.conditions.tolerance)

    @functools.cached_property
    def _onnx_denoiser(self) -> Callable[..., Tensor]:
        path, names = self.folder / "denoiser.onnx", ["x", "t", "condition"]
        example = torch.zeros(1, BINS, 8), torch.zeros(1, dtype=torch.int64), torch.zeros(1, 256, 8)
        axes = {"x": [0, 2], "t": [0], "condition": [0, 2]}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self.peer.decoder.denoise_fn,
                example,
                path,
                input_names=names,
                dynamic_axes=axes,
                opset_version=16,
                dynamo=False,
            )
        session = _session(path)

        def denoise(*inputs: Tensor) -> Tensor:
            feed = {name: x.contiguous().numpy() for name, x in zip(names, inputs, strict=True)}
            return torch.from_numpy(session.run(None, feed)[0])

        return denoise

    def training(self, batch_size: int, frames: int) -> None:
        batch = _random_batch(batch_size, frames)
        error = self._compare_gradients(batch)
        recipe, task = load_recipe("diffusion-44k"), DiffusionTask(self.model.config)
        host_batch = {name: batch[name] for name in (*CONTROLS, "mel")}
        host_batch["lengths"] = np.full(batch_size, frames, np.int32)
        host_batch["quantile"] = (batch["t"] / TIMESTEPS).astype(np.float32)
        ours = Stepping(recipe.train, task, self.model.params, host_batch)

        def theirs(loss_of: Callable[..., Tensor], optimizer: torch.optim.Optimizer) -> None:
            *controls, mel = self._tensors(batch, *CONTROLS, "mel")
            optimizer.zero_grad()
            t = torch.randint(TIMESTEPS, (batch_size,), device=self.device)
            with self.conditions.autocast():
                loss = loss_of(self.peer.condition(*controls), mel, t, torch.randn_like(mel))
            loss.backward()
            optimizer.step()
            loss.item()

        adamw = functools.partial(torch.optim.AdamW, lr=recipe.train.learning_rate, weight_decay=0)
        sides = {
            name: functools.partial(
                theirs, loss_of, adamw(self.peer.parameters(), fused=name == "torch.compile")
            )
            for name, loss_of in self.conditions.peers(self.peer.loss).items()
        }
        title = (
            f"DiffNet train step, {batch_size} x {frames} frames "
            f"(loss and gradient agree to {error:.0e})"
        )
        race(title, {OURS: ours} | sides, 3 * self.conditions.rounds, None)
        self.peer.load_state_dict(torch.load(self.checkpoint)["model"])

    def _compare_gradients(self, batch: dict[str, np.ndarray]) -> float:
        def loss(params: dict, batch: dict) -> jax.Array:
            module = self.model.module.bind({"params": params})
            condition = module.condition(*(batch[name] for name in CONTROLS))
            return module.loss(batch["mel"], condition, batch["t"], batch["noise"])

        def theirs() -> Tensor:
            condition = self.peer.condition(*self._tensors(batch, *CONTROLS))
            return self.peer.loss(condition, *self._tensors(batch, "mel", "t", "noise"))

        ours = jax.jit(jax.value_and_grad(loss))(self.model.params, batch)
        return check_gradients(self.conditions, ours, theirs, self.peer.parameters())

    def pure_sampling(self, batch_size: int, frames: int) -> None:
        """`module.sample` under the caller's own `jit`, with nothing kept between calls."""
        batch, run = _random_batch(batch_size, frames), Run(sampler="plms", steps=STEPS)
        given = [batch[name] for name in (*CONTROLS, "noise")]

        @jax.jit
        def sample(params: dict, *arrays: jax.Array) -> jax.Array:
            module, keys = (
                self.model.module.bind({"params": params}),
                jax.random.split(jax.random.key(0), batch_size),
            )
            return module.sample(module.condition(*arrays[:-1]), keys, run, noise=arrays[-1])

        self._race(
            "as a pure function, ", batch, lambda: np.asarray(sample(self.model.params, *given))
        )

    def exported(self, frames: int) -> None:
        """Our ONNX denoiser beside the one that PyTorch exports."""
        if not (folder := self.folder / "graphs").exists():
            jaxspeech.export(self.model, folder, "onnx")
        session, random = _session(folder / "graphs_denoise.onnx"), np.random.default_rng(0)
        x, condition = (random.standard_normal((1, n, frames), np.float32) for n in (BINS, 256))
        given = {"noise": x[None], "time": np.array([500]), "condition": condition}
        theirs = list(map(torch.from_numpy, (x, given["time"], condition)))
        sides = {
            OURS: lambda: session.run(None, given)[0][0],
            "PyTorch's export": lambda: self._onnx_denoiser(*theirs).numpy(),
        }
        race(
            f"Exported DiffNet, one call, {frames} frames", sides, 2 * self.conditions.rounds, 1e-4
        )

    def saving(self, rounds: int) -> None:
        """Weights, their average and Adam's moments, until written and the oldest removed."""
        train, task = load_recipe("diffusion-44k").train, DiffusionTask(self.model.config)
        state = Stepper(train, task, Layout.over(jax.devices())).new_state(self.model.params)
        checkpoints, steps = Checkpoints(self.folder / "ours", train, set), itertools.count(1)
        theirs, kept = [copy.deepcopy(self.peer.state_dict()) for _ in range(4)], []

        def ours() -> None:
            checkpoints.save(next(steps), state, then=lambda: None)
            checkpoints.wait()

        def with_torch() -> None:
            kept.append(self.folder / f"{next(steps)}.pt")
            with kept[-1].open("wb") as file:
                torch.save(theirs, file)
                os.fsync(file)
            if len(kept) > train.keep_last:
                kept.pop(0).unlink()

        sides = {OURS: ours, "torch.save": with_torch}
        race("Saving DiffNet's training state", sides, rounds, None)


def _session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(path, options)


contest = functools.cache(Contest)
