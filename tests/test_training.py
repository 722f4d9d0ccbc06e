"""The trainer, through the command that users run."""

import json
import os
import shutil
import signal
import subprocess
import sys
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxspeech
from jaxspeech.audio import read_audio, write_audio
from jaxspeech.cli import main
from jaxspeech.data.batches import CropBatches
from jaxspeech.data.store import FeatureStore
from jaxspeech.training.layout import Layout
from jaxspeech.training.optimizer import learning_rate
from jaxspeech.training.recipe import TrainConfig
from jaxspeech.training.run_folder import RunFolder
from jaxspeech.training.step import Stepper
from tests.helpers import DATA, SPEECH, assert_close, assert_same_params, tone

TINY = [
    "model.network.channels=16",
    "model.network.layers=2",
    "model.network.condition_width=8",
    "train.batch_size=6",  # Not a multiple of the four devices.
    "train.log_every=1",
    "train.warmup_steps=0",
    "train.learning_rate=0.01",
]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Two speakers, a clip shorter than the crop, and a silent one."""
    root = tmp_path_factory.mktemp("corpus")
    write_audio(
        root / "ann/a.wav", read_audio(SPEECH / "wavs/synthetic-01.flac", 22050)[:16000], 22050
    )
    write_audio(root / "bob/short.flac", tone(120, 0.2, 48000), 48000)
    write_audio(root / "bob/silent.wav", np.zeros(9000), 22050)
    return root


@pytest.fixture(scope="module")
def command(corpus):
    def arguments(run, steps, *more):
        return [
            "demo",
            *TINY,
            f"data.path={corpus}",
            f"run_dir={run}",
            f"train.steps={steps}",
            *more,
        ]

    return arguments


@pytest.fixture(scope="module")
def finished(command, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    assert main(["train", *command(run, 40, "train.save_every=15", "train.validate_every=20")]) == 0
    return run


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def metric(run, name):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [(line["step"], line[name]) for line in lines if name in line]


def test_a_run_learns_and_leaves_its_record(finished):
    steps, losses = zip(*metric(finished, "loss"), strict=True)
    assert steps == tuple(range(1, 41))
    assert np.mean(losses[-10:]) < 0.5 * np.mean(losses[:3])
    (first_step, first), (last_step, last) = metric(finished, "val_loss")
    assert (first_step, last_step) == (20, 40)
    assert last < first
    assert sorted(path.suffix for path in (finished / "samples").iterdir()) == [
        ".png",
        ".png",
        ".wav",
        ".wav",
    ]
    assert jaxspeech.load(finished).config.conditioner.speakers == ("ann", "bob")


def test_a_resumed_run_is_the_same_run(command, finished, copied):
    shutil.rmtree(copied / "checkpoints/40")
    with (copied / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4')
    assert main(["train", *command(copied, 40)]) == 0
    assert metric(copied, "loss") == metric(finished, "loss")
    assert metric(copied, "val_loss") == metric(finished, "val_loss")
    assert_same_params(jaxspeech.load(copied).params, jaxspeech.load(finished).params)


def test_one_device_trains_as_four_do_and_four_resume_it(command, finished, tmp_path):
    script = Path(__file__).parents[1] / "train.py"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    subprocess.run([sys.executable, script, *command(tmp_path, 5)], env=environment, check=True)
    assert main(["train", *command(tmp_path, 8)]) == 0
    np.testing.assert_allclose(metric(tmp_path, "loss"), metric(finished, "loss")[:8], rtol=1e-4)


def test_bfloat16_stays_finite_and_close(command, finished, tmp_path):
    assert main(["train", *command(tmp_path, 50, "model.precision=bfloat16")]) == 0
    losses = metric(tmp_path, "loss")
    assert len(losses) == 50
    np.testing.assert_allclose(losses[:10], metric(finished, "loss")[:10], rtol=0.05)


def test_steps_that_are_not_finite_stop_the_run(command, copied, monkeypatch, capsys):
    at, before = CropBatches.at, jaxspeech.load(copied).params
    monkeypatch.setattr(
        CropBatches, "at", lambda *args: at(*args) | {"f0": np.full((8, 32), np.nan)}
    )
    assert main(["train", *command(copied, 99)]) == 1
    assert "10 steps in a row" in capsys.readouterr().err
    assert metric(copied, "skipped") == [(step, True) for step in range(41, 51)]
    assert_same_params(jaxspeech.load(copied).params, before)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_its_step(command, copied, monkeypatch, number):
    take, handler = Stepper.step, signal.getsignal(number)

    def interrupted(self, state, batch, step, stop):
        if step == 43:
            signal.raise_signal(number)
        return take(self, state, batch, step, stop)

    monkeypatch.setattr(Stepper, "step", interrupted)
    assert main(["train", *command(copied, 99)]) == 130
    # Step 44 carries the request to every host, and its report is read after step 45.
    assert metric(copied, "loss")[-1][0] == 45
    assert (copied / "checkpoints/45").is_dir()
    assert signal.getsignal(number) == handler


def test_nothing_overwrites_a_run_or_a_model(command, corpus, copied, tmp_path, capsys):
    def refused(run, *more):
        assert main(["train", *command(run, 50, *more)]) == 1
        return capsys.readouterr().err

    def contents():
        return {path: path.read_bytes() for path in copied.rglob("[!.]*") if path.is_file()}

    before = contents()
    assert "model.network.layers = 2, but it is now 3" in refused(copied, "model.network.layers=3")
    assert "model.mel.hop = 256" in refused(copied, "model.mel.hop=128")
    assert "not a jaxspeech run" in refused(copied / "model")
    with RunFolder(copied).locked():
        assert "Another job" in refused(copied)
    assert "other recordings" in refused(copied, f"data.path={SPEECH}")
    assert contents() == before
    fewer = shutil.copytree(corpus, tmp_path / "fewer", ignore=shutil.ignore_patterns("bob"))
    assert "model.conditioner.speakers" in refused(copied, f"data.path={fewer}")
    shutil.rmtree(copied / "checkpoints")
    assert "no checkpoint to resume from" in refused(copied)


def test_a_mistake_leaves_no_folder(command, tmp_path):
    (tmp_path / "bad.wav").write_text("not sound")
    for mistake in (
        "data.path=absent",
        f"data.path={tmp_path}",
        "model.conditioner.encoder=hubert",
    ):
        assert main(["train", *command(tmp_path / "runs/new", 5, mistake)]) == 1
        assert not (tmp_path / "runs").exists()


def test_a_damaged_checkpoint_is_passed_over(command, finished, copied, capsys):
    for file in (copied / "checkpoints/40").rglob("*"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert main(["train", *command(copied, 40)]) == 0
    assert "resuming from step 30" in capsys.readouterr().err
    assert_same_params(jaxspeech.load(copied).params, jaxspeech.load(finished).params)


def test_format_1_opens_and_resumes(command, tmp_path):
    run = shutil.copytree(DATA / "format_1", tmp_path / "run")
    store = FeatureStore(run / "features")
    clip = {name: array[None] for name, array in store.read(store.clips[0]).items()}
    mel = (
        jaxspeech.load(run)
        .generate(clip["units"], clip["f0"], clip["volume"], "ann", noise=clip["mel"] / 9)
        .mel
    )
    assert_close(mel, np.load(run / "expected_mel.npy"))
    stored_settings = json.loads((run / "features/features.json").read_text())["settings"]
    assert main(["train", *command(run, 41)]) == 0
    # Other settings would make every user's stored features out of date.
    assert json.loads((run / "features/features.json").read_text())["settings"] == stored_settings
    rebuilt = FeatureStore(run / "features")
    for name, array in rebuilt.read(rebuilt.clips[0]).items():
        assert_close(array, clip[name][0], 1e-3)  # Stored models rely on what the features mean.
    losses = dict(metric(run, "loss"))
    assert losses[41] < 0.5 * losses[1]


def test_step_updates_averages_and_skips():
    config = TrainConfig(steps=1, batch_size=4, learning_rate=0.1, ema_decay=0.5)
    task = types.SimpleNamespace(
        init=lambda _: {"w": jnp.ones(2)},
        losses=lambda params, batch, *_: (params["w"] * batch["x"].mean()).sum()[None],
        counts=lambda batch: batch["lengths"].sum()[None],
    )
    stepper = Stepper(config, task, Layout.over(jax.devices()))

    def step(state, x, number):
        batch = stepper.layout.place({"x": np.full(4, x), "lengths": np.ones(4)})
        return stepper.step(state, batch, number)

    first = stepper.new_state()
    state, report = step(first, 3.0, 100)
    assert first.params["w"].is_deleted()
    assert (report.loss, report.grad_norm) == pytest.approx((6, 3 * 2**0.5))
    np.testing.assert_allclose(
        [state.params["w"], state.ema["w"]], [[0.9] * 2, [0.95] * 2], rtol=1e-5
    )
    before = jax.tree.map(np.array, state[:3])
    assert_same_params(step(state, np.nan, 101)[0][:3], before)


def test_the_rate_warms_up_and_halves_by_steps():
    config = TrainConfig(steps=1, batch_size=1, learning_rate=8, warmup_steps=3, halve_every=10)
    assert [learning_rate(config, n) for n in (0, 1, 3, 9, 10, 25)] == [2, 4, 8, 8, 4, 2]
