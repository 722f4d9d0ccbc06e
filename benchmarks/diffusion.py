"""The diffusion model at upstream's size, beside PyTorch and ONNX Runtime."""

import contextlib
import functools
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import optax
import torch
import yaml
from torch import Tensor

import jaxspeech
from benchmarks.timing import OURS, check_agreement, first_call, race
from benchmarks.torch_peer import Peer
from jaxspeech.models.diffusion.task import DiffusionTask
from jaxspeech.ops.precision import Precision
from jaxspeech.training.recipe import load_recipe
from jaxspeech.training.step import Stepper

REFERENCE = Path(__file__).parents[1] / "tests" / "data" / "sovits_diffusion"
CONTROLS = ("units", "f0", "volume", "speaker")
UNITS, BINS, SPEAKERS, TIMESTEPS, STEPS = 768, 128, 2, 1000, 10
TOLERANCE = {"float32": 1e-4, "tensorfloat32": 1e-2, "bfloat16": 5e-2}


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
        "grad_norm": _gradient_norm(peer, loss),
    }
    error = max(
        check_agreement(name, value, io[name].numpy(), 1e-4) for name, value in results.items()
    )
    print(f"The PyTorch baseline matches upstream's PLMS, loss and gradient norm to {error:.0e}.")


def _gradient_norm(peer: Peer, loss: Tensor) -> float:
    gradients = torch.autograd.grad(loss, list(peer.parameters()))
    return torch.stack([gradient.double().norm() for gradient in gradients]).norm().item()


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

    def __init__(self, folder: Path, precision: Precision, rounds: int, compiled: bool) -> None:
        self.folder, self.precision, self.rounds, self.compiled = (
            folder,
            precision,
            rounds,
            compiled,
        )
        self.device = "cuda" if jax.default_backend() == "gpu" else "cpu"
        torch.manual_seed(0)
        torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
        torch.backends.cudnn.allow_tf32 = precision != "float32"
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
        self.model = jaxspeech.load(self.checkpoint).with_precision(precision)
        self.peer.to(self.device)

    def _tensors(self, batch: dict[str, np.ndarray], *names: str) -> list[Tensor]:
        return [torch.from_numpy(batch[name]).to(self.device) for name in names]

    def _autocast(self) -> contextlib.AbstractContextManager[object]:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.precision == "bfloat16")

    def sampling(self, batch_size: int, frames: int) -> None:
        batch = _random_batch(batch_size, frames)

        def ours() -> np.ndarray:
            controls = (batch[name] for name in CONTROLS)
            return self.model.generate(
                *controls, sampler="plms", steps=STEPS, noise=batch["noise"]
            ).mel

        @torch.no_grad()
        def theirs(denoise: Callable[..., Tensor]) -> np.ndarray:
            *controls, noise = self._tensors(batch, *CONTROLS, "noise")
            with self._autocast():
                condition = self.peer.condition(*controls)
                return self.peer.plms(condition, noise, TIMESTEPS // STEPS, denoise).cpu().numpy()

        eager = self.peer.decoder.denoise_fn
        denoisers = {"PyTorch eager": eager}
        if self.device == "cpu" and self.precision == "float32":
            denoisers["ONNX Runtime"] = self._onnx_denoiser
        if self.compiled:
            graph = torch.compile(eager, mode="reduce-overhead", dynamic=False)
            denoisers["torch.compile"] = lambda *inputs: graph(*inputs).clone()
        sides = {name: functools.partial(theirs, denoise) for name, denoise in denoisers.items()}
        title = f"PLMS, {STEPS} steps, {batch_size} x {frames} frames"
        race(title, {OURS: ours} | sides, self.rounds, TOLERANCE[self.precision])

    @functools.cached_property
    def _onnx_denoiser(self) -> Callable[..., Tensor]:
        import onnxruntime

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
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, options)

        def denoise(*inputs: Tensor) -> Tensor:
            feed = {name: x.contiguous().numpy() for name, x in zip(names, inputs, strict=True)}
            return torch.from_numpy(session.run(None, feed)[0])

        return denoise

    def training(self, batch_size: int, frames: int) -> None:
        batch = _random_batch(batch_size, frames)
        error = self._compare_gradients(batch)
        recipe, task = load_recipe("diffusion-44k"), DiffusionTask(self.model.config)
        stepper = Stepper(
            recipe.train, functools.partial(self.model.init_params, task.config), task.loss
        )
        state = stepper.new_state()
        state = state._replace(
            params=jax.tree.map(
                lambda new, old: jax.device_put(np.array(new), old.sharding),
                self.model.params,
                state.params,
            )
        )
        host_batch = {name: batch[name] for name in (*CONTROLS, "mel")}
        host_batch["lengths"] = np.full(batch_size, frames, np.int32)

        def ours() -> None:
            nonlocal state
            state, _ = jax.block_until_ready(stepper.step(state, stepper.place(host_batch), 1))

        def theirs(loss_of: Callable[..., Tensor], optimizer: torch.optim.Optimizer) -> None:
            *controls, mel = self._tensors(batch, *CONTROLS, "mel")
            optimizer.zero_grad()
            t = torch.randint(TIMESTEPS, (batch_size,), device=self.device)
            with self._autocast():
                loss = loss_of(self.peer.condition(*controls), mel, t, torch.randn_like(mel))
            loss.backward()
            optimizer.step()
            loss.item()

        adamw = functools.partial(torch.optim.AdamW, lr=recipe.train.learning_rate, weight_decay=0)
        sides = {
            "PyTorch eager": functools.partial(
                theirs, self.peer.loss, adamw(self.peer.parameters())
            )
        }
        if self.compiled:
            graph = torch.compile(self.peer.loss, mode="reduce-overhead", dynamic=False)
            sides["torch.compile"] = functools.partial(
                theirs, graph, adamw(self.peer.parameters(), fused=True)
            )
        title = (
            f"Train step, {batch_size} x {frames} frames (loss and gradient agree to {error:.0e})"
        )
        race(title, {OURS: ours} | sides, 3 * self.rounds, None)
        self.peer.load_state_dict(torch.load(self.checkpoint)["model"])

    def _compare_gradients(self, batch: dict[str, np.ndarray]) -> float:
        def loss(params: dict, batch: dict) -> jax.Array:
            module = self.model.module.bind({"params": params})
            condition = module.condition(*(batch[name] for name in CONTROLS))
            return module.loss(batch["mel"], condition, batch["t"], batch["noise"])

        value, gradients = jax.jit(jax.value_and_grad(loss))(self.model.params, batch)
        with self._autocast():
            condition = self.peer.condition(*self._tensors(batch, *CONTROLS))
            expected = self.peer.loss(condition, *self._tensors(batch, "mel", "t", "noise"))
        tolerance, norm = TOLERANCE[self.precision], float(optax.tree.norm(gradients))
        return max(
            check_agreement("The loss", float(value), expected.item(), tolerance),
            check_agreement("The gradient", norm, _gradient_norm(self.peer, expected), tolerance),
        )

    def conversion(self) -> None:
        """The whole command in a new process, imports included."""
        program = (
            "import sys; from jaxspeech.cli import main; assert not main(sys.argv[1:]); "
            "from benchmarks.timing import resident_megabytes; print(resident_megabytes('VmHWM'))"
        )
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-c", program, "convert", str(self.checkpoint), out]
            printed, seconds, _ = first_call(lambda: subprocess.check_output(command))
        print(
            f"\njaxspeech convert: {seconds:.1f} s, peak memory {float(printed.split()[-1]):.0f} MB"
        )
