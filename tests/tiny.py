"""A tiny recipe of each family, with dropout on, and jobs that run them on loopback."""

import os
import socket
import subprocess
import sys

from tests.helpers import DATA

CORPUS = DATA / "format_1_glow/corpus"
RECIPES = {
    "diffusion": [
        "demo",
        *("model.network.channels=16", "model.network.layers=2", "model.network.condition_width=8"),
        *("model.conditioner.key_shift=true", "data.validation=0"),
    ],
    "glow-tts": [DATA / "format_1_glow/recipe.yaml", f"model.text.dictionary={CORPUS}/words.dict"],
    "reflow": [
        DATA / "format_1_reflow/recipe.yaml",
        f"model.speech.durations={DATA}/format_1_glow/run",
    ],
    "wavenet": [DATA / "format_1_wavenet/recipe.yaml"],
}


def tiny(family, run, steps, *more):
    """The arguments of `train`. Its five rows divide among no number of devices but one."""
    shared = "train.batch_size=5", "train.log_every=1", "train.learning_rate=0.003"
    own = f"data.path={CORPUS}", f"run_dir={run}", f"train.steps={steps}"
    return list(map(str, [*RECIPES[family], *shared, *own, *more]))


def start(arguments, devices=1, program=("-m", "jaxspeech", "train")):
    return subprocess.Popen(
        [sys.executable, *program, *arguments],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def cluster_settings():
    """For two hosts. With these, it binds to loopback alone and detects no cluster."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    shared = [f"cluster.coordinator={address}", "cluster.processes=2"]
    return [[*shared, f"cluster.process_id={host}"] for host in (0, 1)]


def finish(jobs, timeout=400):
    """Each job's exit status and output. None outlives the call."""
    try:
        outputs = [job.communicate(timeout=timeout)[0] for job in jobs]
    finally:
        for job in jobs:
            job.kill()
    return [job.returncode for job in jobs], outputs
