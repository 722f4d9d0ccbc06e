"""Times jaxspeech beside its peers on the device at hand: `python -m benchmarks`."""

import argparse
import os
import tempfile
import typing
from pathlib import Path

# JAX would otherwise take most of a GPU's memory, and leave PyTorch too little.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import torch

from benchmarks.diffusion import Contest, prove_peer
from jaxspeech.ops.precision import Precision


def size(text: str) -> tuple[int, int]:
    batch, frames = text.split("x")
    return int(batch), int(frames)


def main() -> None:
    on_cpu = jax.default_backend() == "cpu"
    sampling = [(1, 864), (1, 101), (3, 555)] if on_cpu else [(1, 864), (32, 864)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--sample", type=size, nargs="*", default=sampling, metavar="BATCHxFRAMES")
    parser.add_argument(
        "--train",
        type=size,
        nargs="*",
        default=[(4 if on_cpu else 48, 172)],
        metavar="BATCHxFRAMES",
    )
    parser.add_argument("--precision", choices=typing.get_args(Precision), default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    arguments = parser.parse_args()

    prove_peer()
    with tempfile.TemporaryDirectory() as folder:
        contest = Contest(Path(folder), arguments.precision, arguments.rounds, arguments.compile)
        print(
            f"DiffNet 20 x 512 in {arguments.precision}, with {os.cpu_count()} CPU cores. "
            f"jax {jax.__version__} on {jax.devices()[0].device_kind}, "
            f"PyTorch {torch.__version__} on {contest.device}."
        )
        for batch, frames in arguments.sample:
            contest.sampling(batch, frames)
        for batch, frames in arguments.train:
            contest.training(batch, frames)
        contest.conversion()


if __name__ == "__main__":
    main()
