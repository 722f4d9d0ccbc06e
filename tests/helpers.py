import functools
import json
from pathlib import Path

import jax
import numpy as np

import jaxspeech
from jaxspeech.models.diffusion.config import DiffusionConfig
from jaxspeech.models.hubert.config import HubertConfig

DATA = Path(__file__).parent / "data"
SPEECH = Path(jaxspeech.__file__).parent / "demo_speech"


class Reference:
    """An upstream checkpoint with upstream's own outputs for it."""

    def __init__(self, name, file, config="config.yaml"):
        self.checkpoint = DATA / name / file
        self.config = DATA / name / config
        self.io = dict(np.load(DATA / name / "io.npz"))
        self.model = jaxspeech.load(self.checkpoint)

    def apply(self, *args, **kwargs):
        return self.model.module.apply({"params": self.model.params}, *args, **kwargs)


class DiffusionReference(Reference):
    def __init__(self, name, file):
        super().__init__(name, file)
        self.inputs = {
            "units": self.io["units"],
            "f0": self.io["f0"][..., 0],
            "volume": self.io["volume"][..., 0],
            "speaker": self.io["speaker"],
        }

    def generate(self, **changes):
        return self.model.generate(**(self.inputs | changes))


def assert_close(actual, expected, relative=1e-4):
    """Every error is within `relative` of the largest expected value."""
    assert np.shape(actual) == np.shape(expected)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=relative * np.abs(expected).max())


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def pair_mask(token_lengths, frame_lengths, shape):
    tokens, frames = np.arange(shape[1])[:, None], np.arange(shape[2])
    return (tokens < token_lengths[:, None, None]) & (frames < frame_lengths[:, None, None])


def tone(hz, seconds, rate=22050):
    """A buzz with ten harmonics, peaking near 0.3."""
    phase = 2 * np.pi * hz * np.arange(int(seconds * rate)) / rate
    return sum(0.15 / k * np.sin(k * phase) for k in range(1, 11)).astype(np.float32)


def losses(run):
    lines = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return np.array([line["loss"] for line in lines if "loss" in line])


def assert_same_params(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def random_model(**changes):
    """A small diffusion model with every weight random, the last layer's included."""
    values = {
        "mel": {"bins": 8},
        "network": {"channels": 16, "layers": 2, "condition_width": 6},
        "conditioner": None,
        "diffusion": {"timesteps": 20},
        "sampling": {"speedup": 5},
    }
    config = DiffusionConfig.parse(values | changes, "the test")
    shapes = jaxspeech.DiffusionModel.param_shapes(config)
    scale = config.network.channels**-0.5
    return jaxspeech.DiffusionModel(
        config, jax.tree.map(lambda s: scale * normal(*s.shape), shapes)
    )


@functools.cache
def random_encoder():
    """As deep as HuBERT base, and as wide as the so-vits-svc case's units."""
    transformer = {"channels": 20, "heads": 1, "filter_channels": 4}
    values = {"conv_channels": [4] * 7, "position_width": 4, "position_groups": 2, "projection": 6}
    config = HubertConfig.parse(values | {"transformer": transformer}, "the test")
    shapes = jaxspeech.HubertModel.param_shapes(config)
    params = jax.tree.map(lambda s: 0.3 * normal(*s.shape) + (len(s.shape) == 1), shapes)
    return jaxspeech.HubertModel(config, jax.device_put(params))
