"""Whole commands in new processes, imports included. The first call starts with an empty cache."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import diffusion, glow_tts, hifigan
from benchmarks.conditions import Conditions
from benchmarks.published import VOICE
from benchmarks.timing import OURS, race
from jaxspeech.interop.hub import download
from jaxspeech.training.recipe import load_recipe

SENTENCE = "The quick brown fox jumps over the lazy dog."
_MEASURED = (  # `python -m`, and then the process's peak memory.
    "import atexit, runpy, sys; atexit.register(lambda: print(open('/proc/self/status').read()));"
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)


class Command:
    """Writes to `out` within its folder."""

    def __init__(self, folder: Path, *arguments: object) -> None:
        self._folder, self._arguments = folder, list(map(str, arguments))
        self._cache, self.peak = tempfile.mkdtemp(dir=folder), 0.0

    def __call__(self) -> None:
        shutil.rmtree(self._folder / "out", ignore_errors=True)
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": self._cache}
        command = [sys.executable, "-c", _MEASURED, *self._arguments]
        printed = subprocess.check_output(command, cwd=self._folder, env=environment)
        self.peak = int(re.findall(rb"VmHWM:\s+(\d+)", printed)[0]) / 1024


def run_all(conditions: Conditions, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, corpus = Path(scratch), load_recipe("demo").data.location
        glow_tts.random_model(conditions.precision, False).save(folder / "glow")
        hifigan.random_model(conditions.precision).save(folder / "hifigan")
        checkpoint, clip = diffusion.contest(conditions).checkpoint, next(corpus.rglob("*01.flac"))
        np.save(folder / "units.npy", np.zeros((100, diffusion.UNITS), np.float32))
        sound, spoken = ("-o", "out/sound.wav"), ("speak", "glow", SENTENCE)
        revoiced = "--units=units.npy", "--speaker=1", "--sampler=plms", "--steps=10"
        commands = {
            "speak, Glow-TTS and Griffin-Lim": (*spoken, *sound),
            "speak, Glow-TTS and HiFi-GAN": (*spoken, "--vocoder=hifigan", *sound),
            "speak, Piper": ("speak", VOICE, SENTENCE, *sound),
            "vocode, 4 s": ("vocode", "hifigan", clip, *sound),
            "revoice, 4 s": ("revoice", checkpoint, clip, *revoiced, *sound),
            "prepare, 1 min": ("prepare", "diffusion-44k", f"data.path={corpus}", "run_dir=out"),
            "convert": ("convert", checkpoint, "out"),
            "export, torch": ("export", checkpoint, "out"),
            "export, onnx": ("export", checkpoint, "out", "--format=onnx"),
        }
        for title, arguments in commands.items():
            sides = {OURS: Command(folder, "jaxspeech", *arguments)}
            if VOICE in arguments:
                voice = "--model", download(VOICE), "--output-file", "piper.wav"
                sides["Piper's program"] = Command(folder, "piper", *voice, "--", SENTENCE)
            race(f"jaxspeech {title}", sides, 1 if "export" in title else rounds, None)
