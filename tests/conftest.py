import os

os.environ["JAX_NUM_CPU_DEVICES"] = "4"  # Before JAX starts, so that sharding is always exercised.

import pytest

from tests.helpers import Reference


@pytest.fixture(scope="session")
def sovits():
    return Reference("sovits_diffusion", "model_2000.pt")


@pytest.fixture(scope="session")
def ddsp():
    return Reference("ddsp_diffusion", "model_4000.pt")
