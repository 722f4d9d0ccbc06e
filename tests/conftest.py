import os

os.environ["JAX_NUM_CPU_DEVICES"] = "4"  # Before JAX starts, so that sharding is always exercised.

import pytest

from tests.helpers import DiffusionReference, Reference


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
