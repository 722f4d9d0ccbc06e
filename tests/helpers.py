from pathlib import Path

import numpy as np

import jaxspeech

DATA = Path(__file__).parent / "data"


class Reference:
    """An upstream checkpoint with upstream's own outputs for it."""

    def __init__(self, name, file):
        self.checkpoint = DATA / name / file
        self.config = DATA / name / "config.yaml"
        self.io = dict(np.load(DATA / name / "io.npz"))
        self.model = jaxspeech.load(self.checkpoint)
        self.inputs = {
            "units": self.io["units"],
            "f0": self.io["f0"][..., 0],
            "volume": self.io["volume"][..., 0],
            "speaker": self.io["speaker"],
        }

    def apply(self, *args, **kwargs):
        return self.model.module.apply({"params": self.model.params}, *args, **kwargs)

    def generate(self, **changes):
        return self.model.generate(**(self.inputs | changes))


def assert_close(actual, expected, relative=1e-4):
    """Every error is within `relative` of the largest expected value."""
    assert np.shape(actual) == np.shape(expected)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=relative * np.abs(expected).max())
