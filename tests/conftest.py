import os
import shutil
import tempfile

# So that no test reads or fills the user's cache.
os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="jaxspeech-tests-")
os.environ["JAX_NUM_CPU_DEVICES"] = "4"  # Before JAX starts, so that sharding is always exercised.

import pytest

from jaxspeech.cli import main
from tests.helpers import DiffusionReference, Reference


def pytest_unconfigure():
    shutil.rmtree(os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)


@pytest.fixture(scope="session")
def sovits():
    return DiffusionReference("sovits_diffusion", "model_2000.pt")


@pytest.fixture(scope="session")
def ddsp():
    return DiffusionReference("ddsp_diffusion", "model_4000.pt")


@pytest.fixture(scope="session")
def glow():
    return Reference("glow_tts", "G_1.pth", "config.json")


@pytest.fixture(scope="session")
def vakyansh():
    return Reference("vakyansh_glow", "G_1.pth", "config.json")


@pytest.fixture(scope="session")
def hifigan():
    return Reference("hifigan", "g_00000001", "config.json")


@pytest.fixture(scope="session")
def speakers():
    return Reference("glow_speakers", "G_1.pth", "config.json")


@pytest.fixture(scope="session")
def reflow():
    return Reference("reflow", "model.ckpt")


@pytest.fixture
def run(capsys):
    """Runs a command. A failing one must print one line and no traceback."""

    def call(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        printed = capsys.readouterr()
        if status:
            assert printed.err.startswith("error: ")
            assert printed.err.count("\n") == 1
        return printed.err if status else printed.out

    return call
