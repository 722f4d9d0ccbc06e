import base64
import io
import os
import re
import shutil
import signal
from pathlib import Path

import jax
import nbclient
import nbformat
import numpy as np
import pytest
import soundfile
import yaml

import jaxspeech
from jaxspeech.models.results import AudioResult, LatentResult, UnitsResult
from jaxspeech.training.monitor import Monitor
from tests.helpers import DATA, assert_close, losses, normal, random_model, tone
from tests.tiny import CORPUS, tiny

NOTEBOOKS = sorted((DATA.parents[1] / "notebooks").glob("*.ipynb"))


def embedded(html, kind):
    return [base64.b64decode(each) for each in re.findall(f'data:{kind};base64,(.*?)"', html)]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_clean_and_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code)
    for cell in code:
        cell.source = cell.source.replace("steps = 100", "steps = 2")
    shutil.copytree(DATA / "sovits_diffusion", tmp_path / "tests/data/sovits_diffusion")
    (folder := tmp_path / "notebooks").mkdir()
    client = nbclient.NotebookClient(
        notebook, timeout=600, resources={"metadata": {"path": folder}}
    )
    client.execute(env=os.environ | {"PYTHONPATH": str(DATA.parents[1])})
    outputs = [output for cell in code for output in cell.outputs]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    said = "".join(each.text for each in outputs if each.get("name") == "stderr")
    assert "Warning" not in said
    assert ("training: 100%" in said) == ("train" in path.stem)


def test_a_mel_plays_and_draws_its_pitch(sovits):
    result = sovits.generate(lengths=[30, 11], steps=2)
    html = result._repr_html_()
    sounds = [soundfile.read(io.BytesIO(each)) for each in embedded(html, "audio/wav")]
    assert [(len(sound), rate) for sound, rate in sounds] == [(30 * 512, 44100), (11 * 512, 44100)]
    assert [each[1:4] for each in embedded(html, "image/png")] == [b"PNG"] * 2
    assert len(result.plot(1).axes[0].lines[0].get_xdata()) == 11
    assert repr(result).startswith("MelResult(mel=[2, 30, 24], lengths=[30 11]")


def test_speech_draws_its_words_as_text(glow):
    figure = glow.model.generate("Hello there $x^2$.").plot()
    assert [text.get_text() for text in figure.axes[0].texts][:2] == ["hello", "there"]
    assert figure._repr_png_()[1:4] == b"PNG"


def test_sound_draws_its_own_pitch_and_only_its_first_minute():
    result = AudioResult(tone(220, 61, 8000)[None], np.array([61 * 8000]), 8000)
    (pitch,) = result.plot().axes[0].lines
    assert 59.9 < pitch.get_xdata()[-1] < 60
    assert np.nanstd(pitch.get_ydata()) < 0.1


@pytest.mark.parametrize("kind", [LatentResult, UnitsResult])
def test_what_is_no_sound_is_only_drawn(kind):
    html = kind(normal(9, 5, 4), np.full(9, 5))._repr_html_()
    assert (len(embedded(html, "image/png")), len(embedded(html, "audio/wav"))) == (4, 0)


def test_names_stay_text_in_a_models_summary():
    model = random_model(conditioner={"speakers": ["<script>alert(1)</script>", "b"]})
    assert "<script>" not in model._repr_html_()
    assert "&lt;script&gt;" in model._repr_html_()
    assert "<script>" in repr(model)


@pytest.mark.parametrize("sampler", ["plms", "ddpm", "unipc"])
def test_a_trajectory_runs_from_the_noise_to_the_result(sampler, sovits):
    given = {"sampler": sampler, "steps": 4, "noise": sovits.io["noise"], "lengths": [30, 11]}
    result = sovits.generate(**given, trajectory=True)
    assert result.trajectory.shape == (5, 2, 30, 24)
    assert_close(result.trajectory[0, 0], 7 * sovits.io["noise"][0] - 5)
    assert_close(result.trajectory[-1], sovits.generate(**given).mel)
    assert not result.trajectory[:, 1, 11:].any()


def test_a_flows_trajectory_and_sound_with_one_program_for_any_guidance(caplog):
    model = jaxspeech.load(DATA / "format_1_reflow/run")
    given = np.ones((1, 9), int), None, normal(1, 5, model.config.latent_width), 3
    result = model.generate(*given, guidance=1, trajectory=True)
    assert len(result.trajectory) == 4
    with jax.log_compiles():
        guided = model.generate(*given, guidance=3, trajectory=True)
    assert "Compiling" not in caplog.text
    assert not np.allclose(guided.latent, result.latent)
    assert len(embedded(result._repr_html_(), "audio/wav")) == 1


def test_train_survives_an_interrupt_and_returns_the_model(tmp_path, monkeypatch):
    path, *overrides = tiny("wavenet", tmp_path / "run", 500)
    record, sent = Monitor.record, [signal.SIGTERM, signal.SIGINT]

    def interrupted(self, taken):
        if taken.step % 10 == 2:
            signal.raise_signal(sent.pop())
        record(self, taken)

    monkeypatch.setattr(Monitor, "record", interrupted)
    model = jaxspeech.train(path, *overrides)
    assert isinstance(model, jaxspeech.WaveNetModel)
    assert 2 <= len(losses(tmp_path / "run")) <= 5

    values = yaml.safe_load(Path(path).read_text())
    with pytest.raises(KeyboardInterrupt):  # A request to end the process is still one.
        jaxspeech.train(
            values,
            run_dir=tmp_path / "run",
            data={"path": CORPUS, "features_dir": None},
            train={"steps": 500, "batch_size": 5, "adam_betas": (0.9, 0.999)},
        )
    assert 12 <= len(losses(tmp_path / "run")) <= 15
