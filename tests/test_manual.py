"""Runs the manual's commands and Python, on tiny stand-ins for the files that they name."""

import dataclasses
import io
import itertools
import re
import shlex
import shutil
import sys

import numpy as np
import pytest

import jaxspeech
from jaxspeech.cli import main
from jaxspeech.training.recipe import load_recipe
from tests.helpers import DATA, SPEECH, normal, random_encoder, random_model, tone
from tests.test_fine_tuning import sovits_folder

ROOT = DATA.parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Installers, this suite itself, cluster launchers, buckets, and the measurements with their corpus.
NOT_RUN = re.compile(r"(pip|make|source|gcloud|srun) |python -m benchmarks|.*(gs://|=CORPUS)")
SIZES = {
    "diffusion": "network.channels=16 network.layers=1 network.condition_width=8 sampling.steps=2",
    "glow-tts": "encoder.channels=4 encoder.layers=1 decoder.blocks=1 decoder.layers=1",
    "reflow": "network.channels=16 network.layers=1 network.heads=2 sampling.steps=2",
    "wavenet": "network.stacks=1 network.layers_per_stack=2 network.channels=4",
}
STAND_INS = {
    "MODEL": "glow/G_250.pth",
    "CORPUS": "my_list.txt",
    "piper:en_US-ljspeech-medium": "voices/en_GB-cori-high.onnx",
    "hf://facebook/wav2vec2-base-960h": "encoder",
}


def blocks(language):
    for page in PAGES:
        found = re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
        yield from ((page.stem, block) for block in found)


def shrunk(recipe, *overrides):
    """One step of a tiny network."""
    sizes = "" if "init_from" in str(overrides) else SIZES[load_recipe(recipe).model.family]
    shared = "train.steps=1", "train.batch_size=1", "data.buckets=1", "data.validation=0"
    return [recipe, *overrides, *shared, *(f"model.{size}" for size in sizes.split())]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in {
        "runs/duet": DATA / "format_1",
        "runs/reflow-small": DATA / "format_1_reflow/run",
        "logs/44k/diffusion": DATA / "sovits_diffusion",
        "glow": DATA / "glow_tts",
        "hifigan": DATA / "hifigan",
        "jaxspeech/demo_speech": SPEECH,
    }.items():
        shutil.copytree(source, name)
    for old, new in {
        "glow/G_1.pth": "glow/G_250.pth",
        "hifigan/g_00000001": "hifigan/g_02500000",
        "logs/44k/diffusion/model_2000.pt": "model_0.pt",
        "logs/44k/diffusion/config.yaml": "config.yaml",
    }.items():
        shutil.copy(old, new)
    for name in ("someone.wav", "in.wav", "voice.wav", "my_recordings/a.wav"):
        jaxspeech.audio.write_audio(name, tone(200, 0.5), 22050)
    (tmp_path / "filelists").mkdir()
    for name in ("my_list.txt", "filelists/train.txt"):
        (tmp_path / name).write_text("my_recordings/a.wav|Hello there.")
    (tmp_path / "chapter.txt").write_text("Hello there.")
    np.save("mel.npy", normal(9, 80))
    sovits_folder(tmp_path / "dataset/44k")
    random_model(conditioner={"unit_width": 20}).save("runs/demo")
    random_encoder().save("encoder")
    voice = jaxspeech.load(DATA / "piper/voice.onnx")
    alone = dataclasses.replace(voice.config, speakers=("ann",))
    params = voice.params | {"speakers": voice.params["speakers"][:1]}
    jaxspeech.VitsModel(alone, params).save("voices/en_GB-cori-high.onnx")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Hello.")))


@pytest.mark.parametrize("page", dict.fromkeys(page for page, _ in blocks("sh")))
def test_a_pages_commands_run(page, workspace):
    text = "".join(block for own, block in blocks("sh") if own == page).replace("\\\n", "")
    lines = [line for line in text.split("\n") if shlex.split(line, comments=True)]
    assert lines
    for line in itertools.filterfalse(NOT_RUN.match, lines):
        words = shlex.split(line.removeprefix("cat prompts.txt | "), comments=True)
        program, command, *arguments = (STAND_INS.get(word, word) for word in words)
        assert program == "jaxspeech"
        assert main([command, *(shrunk(*arguments) if command == "train" else arguments)]) == 0, (
            line
        )


def given_names(block):
    """What a snippet takes from the text around it."""
    model, vocoder = "glow_tts/G_1.pth", None
    if "phones" in block:
        model = "reflow/model.ckpt"
    elif "prompt=" in block:
        model = "format_1_reflow/run"
    elif "speak(" in block or "stream" in block:
        vocoder = "wavenet_mog/step-100.pdparams" if "stream" in block else "hifigan/g_00000001"
    model, vocoder = (source and jaxspeech.load(DATA / source) for source in (model, vocoder))
    if "revoice" in block:
        model = random_model(conditioner={"unit_width": 20, "encoder": "vec768l12"})
    elif "length_scale" in block:
        config = dataclasses.replace(model.config, speakers=("alto",))
        model = dataclasses.replace(model, config=config)
    track = abs(normal(1, 9))
    return {
        "jaxspeech": jaxspeech,
        "model": model,
        "vocoder": vocoder,
        "encoder": random_encoder(),
        "units": normal(1, 9, 20),
        "f0": 200 * track,
        "volume": track,
        "samples": tone(200, 0.2),
        "audio": normal(1, 2000),
        "lengths": [1500],
        "phones": np.ones((1, 9), int),
        "bert": normal(1, 9, 32),
        "prompt": normal(1, 5, 4),
        "mel": abs(normal(1, 3, 10)) / 3,
        "play": len,
    }


@pytest.mark.parametrize("block", [pytest.param(x, id=page) for page, x in blocks("python")])
def test_a_snippet_runs(block, workspace):
    if 'load("voice")' in block:
        jaxspeech.load("model_0.pt").save("voice")
    for name, stand_in in STAND_INS.items():
        block = block.replace(f'"{name}"', f'"{stand_in}"')
    names = given_names(block)
    before = dict(names)
    exec(block.replace('"steps": 200', '"steps": 1'), names)
    assert any(value is not before.get(name) for name, value in names.items() if name[0] != "_")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
        assert not anchor or anchor in slugs, f"{file}#{anchor}"
