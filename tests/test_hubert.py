"""The content encoder, and the units that each of upstream's names stands for."""

import json
import pickle
import re

import numpy as np
import pytest
import safetensors.numpy
import soxr

import jaxspeech
from jaxspeech.errors import CheckpointError, ConfigError, InputError
from jaxspeech.models.diffusion.config import DiffusionConfig
from jaxspeech.models.diffusion.units import UnitEncoder
from jaxspeech.models.hubert import model as hubert_model
from jaxspeech.ops.backend import lowering_for
from tests.helpers import DATA, Reference, assert_close, normal, random_encoder

FAIRSEQ_NAMES = {
    r"(conv_layers\.\d)\.conv": r"\1.0",
    r"(conv_layers\.\d)\.layer_norm": r"\1.2",
    r"feature_projection\.layer_norm": "layer_norm",
    r"feature_projection\.projection": "post_extract_proj",
    r"pos_conv_embed\.conv": "pos_conv.0",
    r"parametrizations\.weight\.original0": "weight_g",
    r"parametrizations\.weight\.original1": "weight_v",
    r"(encoder\.layers\.\d)\.layer_norm": r"\1.self_attn_layer_norm",
    r"\.attention": ".self_attn",
    r"feed_forward\.intermediate_dense": "fc1",
    r"feed_forward\.output_dense": "fc2",
    "masked_spec_embed": "mask_emb",
}


@pytest.fixture(scope="module")
def hubert():
    return Reference("hubert", "model.safetensors", "config.json")


@pytest.mark.parametrize("layer", [0, 1, 2])
def test_each_item_of_a_padded_batch_is_transformers(hubert, layer):
    io, audio = hubert.io, hubert.io["audio"].copy()
    audio[1, io["lengths"][1] :] = np.nan
    result = jaxspeech.load(DATA / "hubert").generate(audio, lengths=io["lengths"], layer=layer)
    assert_close(result.units, io[f"layer_{layer}"])
    assert result.lengths.tolist() == [9, 3]


def test_fairseqs_names_and_projection(hubert, tmp_path):
    tensors = {"final_proj.weight": normal(5, 64), "final_proj.bias": normal(5)}
    tensors["label_embs_concat"] = normal(3, 5)
    for name, tensor in safetensors.numpy.load_file(hubert.checkpoint).items():
        for pattern, replacement in FAIRSEQ_NAMES.items():
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor
    (path := tmp_path / "best.pt").write_bytes(pickle.dumps({"cfg": None, "model": tensors}))
    units = jaxspeech.load(path).generate(hubert.io["audio"][:1], layer=1, project=True).units
    assert_close(units, hubert.io["layer_1"][:1] @ normal(5, 64).T + normal(5))

    tensors["feature_extractor.conv_layers.1.2.1.weight"] = normal(8)
    path.write_bytes(pickle.dumps({"model": tensors}))
    with pytest.raises(CheckpointError, match="a large encoder"):
        jaxspeech.load(path)


def test_windows_and_pieces_keep_their_place(hubert, monkeypatch):
    """Layer 0 looks only a few frames around, and this sound has one level throughout."""
    audio = np.tile(normal(3200), 30)[:95_000]
    with lowering_for("gpu"):
        whole = hubert.model.generate(audio[None], layer=0).units[0]
    monkeypatch.setattr("jaxspeech.ops.windows._CACHED_VALUES", 1)
    assert_close(hubert.model.generate(audio[None], layer=0).units[0], whole, 1e-5)
    monkeypatch.setattr(hubert_model, "PIECE", 100)
    monkeypatch.setattr(hubert_model, "CONTEXT", 10)
    assert_close(hubert.model.encode(audio, layer=0), whole, 2e-2)


def test_mistakes_and_odd_sound(hubert):
    assert np.isfinite(hubert.model.generate(np.zeros((1, 3))).units).all()
    with pytest.raises(InputError, match="layer must be from 0 to 2"):
        hubert.model.generate(normal(1, 999), layer=9)
    with pytest.raises(InputError, match="no final projection"):
        hubert.model.generate(normal(1, 999), project=True)
    with pytest.raises(ConfigError, match="do_stable_layer_norm"):
        changed = json.loads(hubert.config.read_text()) | {"do_stable_layer_norm": True}
        jaxspeech.load(hubert.checkpoint, changed)


def encoder_for(name, width, project=None, mode=None):
    origin = project and {"project": project, "unit_interpolation": mode}
    values = {"conditioner": {"encoder": name, "unit_width": width}, "origin": origin}
    return UnitEncoder.of(DiffusionConfig.parse(values, "the test"), random_encoder())


@pytest.mark.parametrize(
    ("name", "width", "meaning"),
    [
        ("vec768l12", 20, (12, False)),
        ("contentvec768l12", 20, (12, False)),
        ("contentvec768", 20, (9, False)),
        ("vec256l9", 6, (9, True)),
        ("contentvec", 6, (9, True)),
    ],
)
def test_names_mean_upstreams_layers(name, width, meaning):
    encoder = encoder_for(name, width)
    assert (encoder.layer, encoder.project) == meaning


@pytest.mark.parametrize(
    ("project", "mode", "places"),
    [
        ("so-vits-svc", "left", [0, 0, 1, 1, 2, 2, 3, 3]),
        ("Diffusion-SVC", "nearest", [0, 0, 1, 1, 2, 2, 3, 3]),
        ("DDSP-SVC", None, [0, 1, 1, 2, 2, 3, 3, 3]),
        ("so-vits-svc", "linear", [0, 0.25, 0.75, 1.25, 1.75, 2.25, 2.75, 3]),
    ],
)
def test_units_are_stretched_as_their_project_does(project, mode, places):
    encoder, audio = encoder_for("vec768l12", 20, project, mode), normal(8 * 512)
    units = encoder.model.encode(soxr.resample(audio, 44100, 16000))
    assert_close(
        encoder(audio, 8), np.stack([np.interp(places, range(4), each) for each in units.T], 1)
    )


def test_what_cannot_be_computed_is_refused_by_name():
    with pytest.raises(InputError, match="from the whisper-ppg encoder"):
        encoder_for("whisper-ppg", 20)
    with pytest.raises(InputError, match="takes them 768 wide"):
        encoder_for("vec768l12", 768)
    with pytest.raises(InputError, match="by rfa512to441"):
        encoder_for("vec768l12", 20, "Diffusion-SVC", "rfa512to441")
