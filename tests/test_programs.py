"""Compilations: how many there are, and that a command keeps them."""

import os
import subprocess
import sys

import jax
import numpy as np

from tests.helpers import DATA


def test_the_first_command_compiles_and_the_second_does_not(tmp_path):
    environment = {name: x for name, x in os.environ.items() if not name.startswith("JAX_")}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}

    def speak():
        arguments = "speak", DATA / "glow_defaults/G_1.pth", "Hello.", "-o", tmp_path / "out.wav"
        command = [sys.executable, "-m", "jaxspeech", *arguments]
        job = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return job.stdout, job.stderr, (tmp_path / "out.wav").read_bytes()

    said, traced, sound = speak()
    assert "Compiling" in said and "jit(_plan)" in traced
    said, traced, again = speak()
    assert "Compiling" not in said and "jit(_plan)" not in traced
    assert again == sound

    for path in tmp_path.rglob("programs/*"):
        path.write_bytes(path.read_bytes()[:-9])
    said, _, again = speak()
    assert "Compiling" in said and again == sound
    assert speak()[2] == sound


def test_a_doubling_of_length_takes_few_compilations(glow, caplog):
    def generate(tokens):
        return glow.model.generate(tokens=np.ones((1, tokens), int), seed=tokens).lengths[0]

    shortest = generate(70)
    with jax.log_compiles():
        longest = [generate(tokens) for tokens in range(72, 141, 2)][-1]
    assert 1.9 < longest / shortest < 2.1
    assert 0 < caplog.text.count("Compiling jit") <= 10
