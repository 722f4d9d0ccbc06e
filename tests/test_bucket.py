"""Runs, features and models in a stand-in for a bucket."""

import numpy as np
import pytest

import jaxspeech
from jaxspeech import locking, storage
from jaxspeech.errors import CheckpointError, InputError
from tests.bucket import SCHEME
from tests.helpers import DATA, assert_same_params, losses
from tests.tiny import tiny


@pytest.fixture(autouse=True)
def quick_leases(monkeypatch):
    monkeypatch.setattr(locking, "HEARTBEAT", 0.2)


def test_a_run_in_a_bucket_is_the_run_on_a_disk(run, tmp_path):
    remote, local, features = (
        f"{SCHEME}{tmp_path}/remote",
        tmp_path / "local",
        tmp_path / "features",
    )
    shared = f"data.features_dir={SCHEME}{features}"
    run("prepare", *tiny("wavenet", remote, 2, shared))
    for steps in (2, 4):
        run("train", *tiny("wavenet", remote, steps, shared, "data.path=null"))
    run("train", *tiny("wavenet", local, 4))

    np.testing.assert_array_equal(losses(tmp_path / "remote"), losses(local))
    for source in (remote, f"{remote}/checkpoints/4"):
        assert_same_params(jaxspeech.load(source).params, jaxspeech.load(local).params)
    assert len(list(tmp_path.glob("remote/samples/*"))) == 4
    assert len(list(tmp_path.glob("remote/tensorboard/events*"))) == 2
    other = tiny("wavenet", tmp_path / "other", 2, shared, "data.path=null", "model.mel.bins=9")
    assert "have mel.bins = 8, but the model needs 9" in run("train", *other, status=1)


def test_a_model_with_a_companion_goes_there_and_back(run, tmp_path):
    source, target = DATA / "format_1_reflow/run", f"{SCHEME}{tmp_path}/model"
    run("convert", source, target)
    assert "already holds a model" in run("convert", source, target, status=1)
    copy, model = jaxspeech.load(target), jaxspeech.load(source)
    assert_same_params(copy.speech.glow.params, model.speech.glow.params)


def test_a_lease_keeps_a_second_job_out_until_its_holder_is_gone(tmp_path):
    folder = storage.locate(f"{SCHEME}{tmp_path}")
    with locking.locked(folder, "first"), pytest.raises(CheckpointError, match="second"):
        locking.locked(folder, "second").__enter__()
    (tmp_path / locking.LOCK).write_text("left by a job that was killed")
    with locking.locked(folder, "third"):
        pass
    assert not any(tmp_path.iterdir())


def test_an_unknown_scheme_is_refused():
    with pytest.raises(InputError, match="not a local path"):
        storage.locate("nonsense://run")
