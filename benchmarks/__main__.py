"""Times jaxspeech beside its peers on the device at hand: `python -m benchmarks`.

With no option that names a kind of work, it runs every kind at its usual sizes.
"""

import argparse
import json
import os
import typing
from collections.abc import Callable
from pathlib import Path

# JAX would otherwise take most of a GPU's memory, and leave PyTorch too little.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import torch

from benchmarks import (
    alignment,
    commands,
    diffusion,
    glow_tts,
    hifigan,
    published,
    reflow,
    signals,
    timing,
    wavenet,
)
from benchmarks.conditions import Conditions
from jaxspeech.ops.precision import Precision


class Work(typing.NamedTuple):
    run: Callable[..., None]
    size: str  # What a size means.
    on_cpu: str  # Its usual sizes: first those of the targets, then awkward ones.
    on_gpu: str = ""
    prove: Callable[[], None] | None = None  # Shows that its peer gives upstream's numbers.


def _diffusion(method: Callable[..., None], *sizes: str) -> Work:
    def run(conditions: Conditions, *size: int) -> None:
        method(diffusion.contest(conditions), *size)

    return Work(run, *sizes)._replace(prove=diffusion.prove_peer)


_FRAMES, _TOKENS, _BOTH = "BATCHxFRAMES", "BATCHxTOKENS", "BATCHxTOKENSxFRAMES"
WORK = {
    "sample": _diffusion(diffusion.Contest.sampling, _FRAMES, "1x864 1x101 3x555", "1x864 32x864"),
    "pure": _diffusion(diffusion.Contest.pure_sampling, _FRAMES, "1x333"),
    "train": _diffusion(diffusion.Contest.training, _FRAMES, "4x172", "48x172"),
    "onnx": _diffusion(diffusion.Contest.exported, "FRAMES", "864 172 40"),
    "save": _diffusion(diffusion.Contest.saving, "ROUNDS", "3"),
    "align": Work(
        alignment.search,
        _BOTH,
        "32x128x512 32x200x800 16x512x2048",
        "16x128x512 16x512x2048 16x2048x8192",
    ),
    "speak": Work(
        glow_tts.synthesis, _TOKENS, "1x200 1x37 5x141", "1x200 32x200", glow_tts.prove_peer
    ),
    "train-glow": Work(glow_tts.training, _BOTH, "4x200x600", "32x200x600", glow_tts.prove_peer),
    "vocode": Work(hifigan.vocoding, _FRAMES, "1x431 1x70 2x1300", "1x431", hifigan.prove_peer),
    "flow": Work(reflow.sampling, _TOKENS, "1x128 1x1024 1x23", "1x128 32x128", reflow.prove_peer),
    "train-flow": Work(reflow.training, _TOKENS, "8x128", "32x128", reflow.prove_peer),
    "wavenet": Work(wavenet.generation, _FRAMES, "1x8 32x8 5x7", "1x4 256x4", wavenet.prove_peer),
    "piper": Work(published.speaking, "WORDS", "23 3 70"),
    "encode": Work(published.encoding, "BATCHxSECONDS", "1x10 1x2 3x7"),
    "mel": Work(signals.analysis, "SECONDS", "1 7 300"),
    "griffin-lim": Work(signals.inversion, "SECONDS", "2 23"),
    "commands": Work(commands.run_all, "ROUNDS", "3"),
}


def size(text: str) -> list[int]:
    return [int(number) for number in text.split("x")]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    for name, work in WORK.items():
        parser.add_argument(f"--{name}", dest=name, type=size, nargs="*", metavar=work.size)
    parser.add_argument("--precision", choices=typing.get_args(Precision), default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--json", type=Path, help="where to keep the results, for benchmarks.chart")
    arguments = parser.parse_args()
    conditions = Conditions(arguments.precision, arguments.rounds, arguments.compile)
    asked = {name: sizes for name in WORK if (sizes := vars(arguments)[name]) is not None}

    print(
        f"{conditions.precision}, with {os.cpu_count()} CPU cores. "
        f"jax {jax.__version__} on {jax.devices()[0].device_kind}, "
        f"PyTorch {torch.__version__} on {conditions.device}."
    )
    proven = {None}
    for name in asked or WORK:
        work = WORK[name]
        on_gpu = work.on_gpu or (work.on_cpu if asked else "")
        usual = work.on_cpu if conditions.device == "cpu" else on_gpu
        for numbers in asked.get(name) or map(size, usual.split()):
            if work.prove not in proven:
                proven.add(work.prove)
                work.prove()
            work.run(conditions, *numbers)
            if arguments.json:
                arguments.json.write_text(json.dumps(timing.results, indent=1))


if __name__ == "__main__":
    main()
