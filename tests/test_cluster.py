"""Several hosts, as real processes on loopback."""

import contextlib
import json
import signal
import time

import numpy as np
import pytest

from jaxspeech.cli import main
from jaxspeech.errors import ConfigError
from jaxspeech.training.cluster import start_options
from jaxspeech.training.recipe import ClusterConfig
from jaxspeech.training.run_folder import RunFolder
from tests.helpers import losses
from tests.tiny import RECIPES, cluster_settings, finish, start, tiny

SPREAD = "mesh.fsdp=2", "train.accumulation=2", "model.remat=true"
EACH = """
import json, sys
from jaxspeech.cli import main
sys.exit(any(map(main, json.loads(sys.argv[1]))))
"""


def validation_loss(run):
    return json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["val_loss"]


@pytest.fixture(scope="module")
def on_two_hosts(tmp_path_factory):
    """Each family on 2 x 4 devices, with a sharded state, accumulation and rematerialisation."""
    root = tmp_path_factory.mktemp("hosts")
    jobs = [
        start(
            [
                json.dumps(
                    [["train", *tiny(name, root / name, 4, *SPREAD, *own)] for name in RECIPES]
                )
            ],
            devices=4,
            program=("-c", EACH),
        )
        for own in cluster_settings()
    ]
    statuses, outputs = finish(jobs)
    assert statuses == [0, 0], outputs
    return root


@pytest.mark.parametrize("family", RECIPES)
def test_the_layout_does_not_change_the_losses(on_two_hosts, family, tmp_path):
    assert main(["train", *tiny(family, tmp_path, 4)]) == 0
    np.testing.assert_allclose(losses(on_two_hosts / family), losses(tmp_path), rtol=1e-4)
    assert validation_loss(on_two_hosts / family) == pytest.approx(validation_loss(tmp_path), 1e-4)


@contextlib.contextmanager
def training_on_two(run):
    """Yields the jobs once they have saved a step."""
    settings = "train.save_every=20", "mesh.fsdp=2"
    jobs = [start(tiny("wavenet", run, 10**6, *settings, *own)) for own in cluster_settings()]
    try:
        deadline = time.monotonic() + 300
        while not RunFolder(run).saved_steps():
            assert time.monotonic() < deadline and jobs[0].poll() is None
            time.sleep(0.05)
        yield jobs
    finally:
        for job in jobs:
            job.kill()


def test_a_signal_to_one_host_saves_a_step_that_one_host_continues(tmp_path):
    run, unbroken = tmp_path / "run", tmp_path / "unbroken"
    with training_on_two(run) as jobs:
        jobs[1].send_signal(signal.SIGTERM)
        statuses, outputs = finish(jobs)
    assert statuses == [130, 130], outputs
    step = int(RunFolder(run).saved_steps()[0].name)
    assert f"Saving step {step}" in outputs[0] and len(losses(run)) == step

    assert main(["train", *tiny("wavenet", run, step + 3)]) == 0
    assert main(["train", *tiny("wavenet", unbroken, step + 3)]) == 0
    np.testing.assert_allclose(losses(run), losses(unbroken), atol=1e-4 * losses(unbroken).max())


def test_when_a_host_dies_the_other_says_so_and_exits(tmp_path):
    with training_on_two(tmp_path) as jobs:
        jobs[1].kill()
        (status,), (output,) = finish(jobs[:1], timeout=120)
    assert status and ("lost another host" in output or "another task died" in output), output


def test_a_mistake_on_one_host_stops_all_with_its_message(tmp_path):
    jobs = [
        start(tiny("wavenet", tmp_path / str(host), 2, *own))
        for host, own in enumerate(cluster_settings())
    ]
    statuses, outputs = finish(jobs)
    assert statuses == [1, 1]
    assert all("On host 1" in text and "must see the same run_dir" in text for text in outputs)


@pytest.mark.parametrize(
    ("environment", "method"),
    [
        ({"SLURM_STEP_NUM_TASKS": "8"}, "slurm"),
        ({"OMPI_COMM_WORLD_SIZE": "2"}, "ompi"),
        ({"TPU_WORKER_HOSTNAMES": "a,b"}, None),
    ],
)
def test_a_known_cluster_is_left_to_jax(environment, method):
    assert start_options(ClusterConfig(), environment).get("cluster_detection_method") == method


@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"SLURM_NTASKS": "8"},
        {"SLURM_STEP_NUM_TASKS": "1"},
        {"TPU_WORKER_HOSTNAMES": "localhost"},
    ],
)
def test_a_single_machine_joins_nothing(environment):
    assert start_options(ClusterConfig(), environment | {"JAX_PLATFORMS": "cpu"}) is None


def test_an_explicit_cluster_is_never_detected():
    config = ClusterConfig(coordinator="127.0.0.1:9", processes=2, process_id=1)
    assert start_options(config, {"SLURM_STEP_NUM_TASKS": "8"}) == {
        "coordinator_address": "127.0.0.1:9",
        "coordinator_bind_address": "127.0.0.1:9",
        "num_processes": 2,
        "process_id": 1,
        "cluster_detection_method": "deactivate",
    }
    with pytest.raises(ConfigError, match=r"needs cluster\.processes"):
        start_options(ClusterConfig(coordinator="127.0.0.1:9"), {"JAX_PLATFORMS": "cpu"})
    with pytest.raises(ConfigError, match="its own process_id"):
        ClusterConfig.parse({"processes": 2}, "the test")
