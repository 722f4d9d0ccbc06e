"""Times jaxspeech beside its peers on the device at hand: `python -m benchmarks`.

With no option that names a kind of work, it runs every kind at its usual sizes.
"""

import argparse
import os
import typing

# JAX would otherwise take most of a GPU's memory, and leave PyTorch too little.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import torch

from benchmarks import alignment, diffusion, glow_tts, hifigan, published, reflow, wavenet
from benchmarks.conditions import Conditions
from jaxspeech.ops.precision import Precision

# Each kind of work: what runs it, what a size means, and its usual sizes on a CPU and on a GPU.
WORK = {
    "sample": (diffusion.sampling, "BATCHxFRAMES", "1x864 1x101 3x555", "1x864 32x864"),
    "train": (diffusion.training, "BATCHxFRAMES", "4x172", "48x172"),
    "convert": (diffusion.conversion, "TIMES", "1", "1"),
    "align": (
        alignment.search,
        "BATCHxTOKENSxFRAMES",
        "32x128x512 32x200x800 16x512x2048",
        "16x128x512 16x512x2048 16x2048x8192",
    ),
    "speak": (glow_tts.synthesis, "BATCHxTOKENS", "1x200 1x37 5x141", "1x200 32x200"),
    "train-glow": (glow_tts.training, "BATCHxTOKENSxFRAMES", "4x200x600", "32x200x600"),
    "vocode": (hifigan.vocoding, "BATCHxFRAMES", "1x431 1x70 2x1300", "1x431 16x431"),
    "flow": (reflow.sampling, "BATCHxPOSITIONS", "1x128 1x1024 1x23 3x301", "1x128 32x128"),
    "train-flow": (reflow.training, "BATCHxPOSITIONS", "8x128", "32x128"),
    "wavenet": (wavenet.generation, "BATCHxFRAMES", "1x16 32x8 5x13", "1x16 256x16"),
    "piper": (published.speaking, "WORDS", "21 3 70", "21"),
    "encode": (published.encoding, "BATCHxSECONDS", "1x10 1x2 3x7", "1x10 16x10"),
}


def size(text: str) -> list[int]:
    return [int(number) for number in text.split("x")]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    for name, (_, meaning, *_) in WORK.items():
        parser.add_argument(f"--{name}", dest=name, type=size, nargs="*", metavar=meaning)
    parser.add_argument("--precision", choices=typing.get_args(Precision), default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    arguments = parser.parse_args()
    conditions = Conditions(arguments.precision, arguments.rounds, arguments.compile)
    asked = {name: sizes for name in WORK if (sizes := vars(arguments)[name]) is not None}

    print(
        f"{conditions.precision}, with {os.cpu_count()} CPU cores. "
        f"jax {jax.__version__} on {jax.devices()[0].device_kind}, "
        f"PyTorch {torch.__version__} on {conditions.device}."
    )
    for family in (diffusion, glow_tts, hifigan, reflow, wavenet):
        family.prove_peer()
    for name in asked or WORK:
        run, _, on_cpu, on_gpu = WORK[name]
        usual = on_cpu if conditions.device == "cpu" else on_gpu
        for numbers in asked.get(name) or map(size, usual.split()):
            run(conditions, *numbers)


if __name__ == "__main__":
    main()
