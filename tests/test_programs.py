"""Compilations: how many there are, and that a command keeps them."""

import importlib
import os
import subprocess
import sys

import jax
import numpy as np

import jaxspeech
from tests.helpers import DATA, random_model, tone

griffin_lim = importlib.import_module("jaxspeech.audio.griffin_lim")
SPEECH_MEL = {
    "sample_rate": 22050,
    "n_fft": 512,
    "window": 512,
    "hop": 256,
    "bins": 8,
    "fmax": 8000,
}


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

    for path in tmp_path.rglob("jaxspeech-programs/*"):
        path.write_bytes(path.read_bytes()[:-9])
    unused, foreign = (path.with_name(name) for name in ("0" * 64, "notes.txt"))
    for old in (unused, foreign):
        old.touch()
        os.utime(old, (0, 0))
    said, _, again = speak()
    assert foreign.exists() and not unused.exists()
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


def test_32_recordings_of_different_lengths_take_few_compilations(caplog):
    model = random_model(mel=SPEECH_MEL, conditioner={"unit_width": 4})
    with jax.log_compiles():
        for seconds in np.linspace(5, 9.9, 32):
            assert len(jaxspeech.revoice(model, sound := tone(200, seconds))) == len(sound)
    assert caplog.text.count("Compiling jit") <= 12


def test_222_seconds_keep_their_length_in_programs_of_bounded_size(monkeypatch):
    model, sizes = random_model(mel=SPEECH_MEL, conditioner={"unit_width": 4}), []
    invert = griffin_lim._invert_piece

    def noted(mel, *others):
        sizes.append(mel.shape[1])
        return invert(mel, *others)

    monkeypatch.setattr(griffin_lim, "_invert_piece", noted)
    sound = jaxspeech.revoice(model, tone(200, 222))
    assert len(sound) == 222 * 22050 and np.isfinite(sound).all()
    assert len(sizes) > 4 and max(sizes) < 4096
