import dataclasses
import json
import pickletools
import sys

import jax
import numpy as np
import pytest
import yaml

import jaxspeech
from jaxspeech.errors import UserError
from jaxspeech.interop.checkpoint import read_checkpoint
from jaxspeech.interop.upstream_files import with_weight_norm
from jaxspeech.models import exporting
from jaxspeech.models.wavenet.config import WaveNetConfig
from jaxspeech.settings import differences
from tests.helpers import DATA, assert_close, normal, random_model

R9Y9 = "checkpoint_step000000009_ema.pth"
CHECKPOINTS = {
    "sovits_diffusion": "model_2000.pt",
    "ddsp_diffusion": "model_4000.pt",
    "glow_tts": "G_1.pth",
    "glow_speakers": "G_1.pth",
    "glow_defaults": "G_1.pth",
    "vakyansh_glow": "G_1.pth",
    "reflow": "model.ckpt",
    "wavenet_mog": "step-100.pdparams",
    "wavenet_softmax": "step-200.pdparams",
    "wavenet_v01": "step-1.pdparams",
    **dict.fromkeys(["r9y9_old", "r9y9_old_classes", "r9y9_new", "r9y9_new_classes"], R9Y9),
    "r9y9_new_mulaw": R9Y9,
}


def exported(model, folder, **options):
    paths = jaxspeech.export(model, folder, **options)
    return next(p for p in paths if p.suffix in (".pt", ".pth", ".ckpt", ".pdparams"))


def effective_weights(checkpoint, case):
    if case.startswith("wavenet"):  # Paddle's gains and directions come back as they were.
        return checkpoint.stored
    tensors = dict(checkpoint.tensors)
    if case.endswith("_classes"):  # On one-hot inputs, only the sum of these two acts.
        bias = tensors.pop("first_conv.bias")
        tensors["first_conv.weight"] = tensors["first_conv.weight"] + bias[:, None, None]
    return tensors


@pytest.mark.parametrize("case", CHECKPOINTS)
def test_import_then_export_gives_the_checkpoint_back(case, tmp_path):
    source = DATA / case / CHECKPOINTS[case]
    jaxspeech.load(source).save(tmp_path / "model")
    model = jaxspeech.load(tmp_path / "model")
    path = exported(model, tmp_path / "out")

    before, after = read_checkpoint(source), read_checkpoint(path)
    assert {name: x.shape for name, x in after.stored.items()} == {
        name: x.shape for name, x in before.stored.items()
    }
    actual = effective_weights(after, case)
    for name, expected in effective_weights(before, case).items():
        np.testing.assert_allclose(actual[name], expected, rtol=1e-6, atol=1e-6, err_msg=name)
    changed = differences(model.config.to_dict(), jaxspeech.load(path).config.to_dict())
    assert {key for key, _, _ in changed} <= {"origin.encoder_path"}


def test_torch_loads_the_file_in_its_safe_mode(sovits, run, tmp_path):
    import torch

    assert "model_2000.pt" in run("export", sovits.checkpoint, tmp_path / "o", "--format", "torch")
    content = torch.load(tmp_path / "o/model_2000.pt", weights_only=True)
    assert content["global_step"] == 2000
    assert all(x.is_contiguous() and x.dtype == torch.float32 for x in content["model"].values())


def test_a_paddle_file_names_only_modules_that_numpy_1_has(tmp_path):
    path = exported(jaxspeech.load(DATA / "wavenet_mog/step-100.pdparams"), tmp_path / "out")
    named = {what for op, what, _ in pickletools.genops(path.read_bytes()) if op.name == "GLOBAL"}
    assert {name.split()[0] for name in named} == {"numpy", "numpy.core.multiarray", "_codecs"}


def test_a_model_moves_between_projects(ddsp, tmp_path):
    path = exported(ddsp.model, tmp_path / "out", project="SO-VITS-SVC")
    values = yaml.safe_load(path.with_name("config.yaml").read_text())
    assert values["data"]["encoder"] == "vec768l12"
    assert values["infer"]["method"] == "dpm-solver++"
    assert values["spk"] == {"1": 0, "2": 1, "3": 2, "4": 3}
    back = exported(jaxspeech.load(path), tmp_path / "back", project="DDSP-SVC")
    assert jaxspeech.load(back).config.conditioner == ddsp.model.config.conditioner


def test_an_unusual_mel_survives_and_names_no_vocoder(tmp_path):
    mel = {"bins": 8, "sample_rate": 22050, "hop": 256, "fmin": 0, "fmax": 8000}
    model = random_model(mel=mel, conditioner={"unit_width": 4})
    path = exported(model, tmp_path / "out")
    assert jaxspeech.load(path).config.mel == model.config.mel
    assert yaml.safe_load(path.with_name("config.yaml").read_text())["vocoder"]["ckpt"] is None


def test_a_run_exports_its_average_unless_told_otherwise(run, tmp_path):
    source = DATA / "format_1_glow/run"
    run("export", source, tmp_path / "average")
    run("export", source, tmp_path / "raw", "--raw")
    average, raw = (jaxspeech.load(tmp_path / name / "G_1.pth") for name in ("average", "raw"))
    for model, original in (
        (average, jaxspeech.load(source)),
        (raw, jaxspeech.load(source, raw=True)),
    ):
        assert_close(
            model.params["text"]["mean"]["kernel"], original.params["text"]["mean"]["kernel"]
        )
    assert not np.allclose(*(each.params["text"]["mean"]["kernel"] for each in (average, raw)))
    assert "no raw weights" in run("export", source / "model", tmp_path / "x", "--raw", status=1)


def test_a_trained_table_is_put_in_upstreams_order(tmp_path):
    model = jaxspeech.load(DATA / "format_1_glow/run")
    again = jaxspeech.load(exported(model, tmp_path / "out"))
    assert len(again.config.text.symbols) == 148
    lines = (DATA / "format_1_glow/corpus/metadata.csv").read_text().splitlines()
    text = lines[0].rpartition("|")[2]
    assert_close(again.generate(text, 0).mel, model.generate(text, 0).mel)
    assert "chars" not in json.loads((tmp_path / "out/config.json").read_text())["data"]


def test_a_wavenet_without_weight_norm_gets_parakeets(tmp_path):
    network = {"stacks": 1, "layers_per_stack": 2, "channels": 4, "weight_norm": False}
    config = WaveNetConfig.parse({"network": network}, "the test")
    shapes = jaxspeech.WaveNetModel.param_shapes(config)
    model = jaxspeech.WaveNetModel(config, jax.tree.map(lambda s: normal(*s.shape) / 2, shapes))
    stored = read_checkpoint(exported(model, tmp_path / "out")).stored
    assert stored["decoder.proj3.weight_g"].shape == (3,)


def test_a_row_of_zeros_has_a_direction():
    spelt = with_weight_norm({"a.weight": np.float32([[0, 0], [3, 4]])}, "a")
    assert spelt["a.weight_g"].tolist() == [[0], [5]]
    assert np.linalg.norm(spelt["a.weight_v"], axis=1).all()


@pytest.mark.parametrize(
    "changes, options, named",
    [
        ({"diffusion": {"prediction": "clean"}}, {}, "diffusion.prediction"),
        ({"conditioner": {"unit_width": 4, "harmonics": True}}, {}, "conditioner.harmonics"),
        ({"conditioner": {"unit_width": 4}}, {"project": "DDSP-SVC"}, "timesteps is 20"),
        ({"conditioner": {"unit_width": 4, "encoder": "hubertbase"}}, {}, "hubertbase"),
        ({"conditioner": {"unit_width": 4}, "diffusion": {"spec_min": [-9] * 8}}, {}, "spec_min"),
        ({"objective": "flow", "sampling": {"sampler": "euler"}}, {"format": "onnx"}, "objective"),
        ({"network": {"kind": "dit", "channels": 32, "layers": 1}}, {"format": "onnx"}, "kind"),
        ({}, {"project": "sovits"}, "so-vits-svc"),
        ({}, {"format": "onnx", "name": "../up"}, "plain name"),
        ({}, {"log10": True}, "log10"),
    ],
)
def test_what_the_target_cannot_express_is_named(changes, options, named, tmp_path):
    with pytest.raises(UserError, match=named):
        jaxspeech.export(random_model(**changes), tmp_path / "new/out", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "source, format, named",
    [
        ("format_1_reflow/run", "torch", "model.speech"),
        ("format_1_wavenet/run", "torch", "Parakeet cannot express"),
        ("format_1_hifigan", "torch", "hifigan model"),
        ("format_1_glow/run", "onnx", "only for: diffusion"),
    ],
)
def test_other_families_are_refused_by_name(source, format, named, run, tmp_path):
    assert named in run("export", DATA / source, tmp_path / "out", "--format", format, status=1)


def test_nothing_is_overwritten_or_left_behind(sovits, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="already has content"):
        jaxspeech.export(sovits.model, tmp_path)

    def misread(path):
        model = jaxspeech.load(path)
        return dataclasses.replace(model, params=jax.tree.map(lambda x: 1.01 * x, model.params))

    monkeypatch.setattr(exporting, "load", misread)
    with pytest.raises(UserError, match="differs from the model"):
        jaxspeech.export(sovits.model, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("module, extra", [("torch", "torch"), ("jax2onnx", "onnx")])
def test_a_missing_extra_gets_its_install_command(module, extra, sovits, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf'pip install "\.\[{extra}\]"'):
        jaxspeech.export(sovits.model, tmp_path / "out", extra)


def test_a_jax_that_is_too_new_gets_the_install_command(sovits, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "__version__", "0.12.2")
    with pytest.raises(UserError, match=r'jax 0\.12\.2.*pip install "\.\[onnx\]"'):
        jaxspeech.export(sovits.model, tmp_path / "out", "onnx")
