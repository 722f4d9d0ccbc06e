"""bfloat16 against float32. The performance page states these errors and bounds."""

import numpy as np
import pytest

import jaxspeech
from tests.helpers import DATA, normal


def diffusion(model):
    track = abs(normal(1, 30))
    given = normal(1, 30, 20), 200 * track, track, 0
    return model.generate(*given, sampler="plms", steps=10).mel


def glow_tts(model):
    return model.module.bind({"params": model.params}).to_mel(normal(1, 32, 80), np.array([32]))


def reflow(model):
    return model.generate(np.arange(20)[None], normal(1, 20, 32), normal(1, 9, 4), 8).latent


def wavenet(model):
    return model.module.apply(
        {"params": model.params}, normal(1, 64) / 4, abs(normal(1, 4, 10)) / 3
    )


def hifigan(model):
    return model.generate(normal(1, 16, 80) - 5).audio


def hubert(model):
    return model.generate(normal(1, 4000) / 10).units


def vits(model):
    return model.module.bind({"params": model.params}).to_latent(
        normal(1, 32, model.config.generator.mel.bins), np.array([32]), np.array([0])
    )


@pytest.mark.parametrize(
    "source, output, bound",
    [
        ("sovits_diffusion/model_2000.pt", diffusion, 0.01),
        ("glow_tts/G_1.pth", glow_tts, 0.01),
        ("reflow/model.ckpt", reflow, 0.01),
        ("wavenet_mog/step-100.pdparams", wavenet, 0.01),
        ("hifigan/g_00000001", hifigan, 0.03),
        ("hubert", hubert, 0.03),
        ("piper/voice.onnx", vits, 0.015),
    ],
)
def test_bfloat16_stays_near_float32(source, output, bound):
    model = jaxspeech.load(DATA / source)
    exact, rough = output(model), output(model.with_precision("bfloat16"))
    assert rough.dtype == np.float32
    assert 0 < np.linalg.norm(rough - exact) / np.linalg.norm(exact) < bound
