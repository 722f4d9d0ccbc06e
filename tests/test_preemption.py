"""Runs that are killed or run out of disk, and which steps a run keeps."""

import json
import time

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import jaxspeech
from jaxspeech.cli import main
from jaxspeech.models.loading import load_step
from jaxspeech.training.run_folder import RunFolder
from jaxspeech.training.validation import Validator
from tests.helpers import assert_same_params, losses
from tests.tiny import finish, start, tiny

FULL_DISK = """
import resource, signal, sys
from jaxspeech.cli import main
from jaxspeech.training.checkpoints import Checkpoints

def save(*arguments, real=Checkpoints.save, **options):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))
    real(*arguments, **options)

Checkpoints.save = save
sys.exit(main(["train", *sys.argv[1:]]))
"""


def steps_of(run):
    return sorted(int(path.name) for path in RunFolder(run).saved_steps())


def test_a_run_that_is_killed_while_saving_ends_as_an_unbroken_one(tmp_path):
    run, unbroken = tmp_path / "run", tmp_path / "unbroken"
    arguments = tiny("wavenet", run, 12, "train.save_every=2")
    for saved in (0, 4):
        job = start(arguments, devices=4)
        while not (max(steps_of(run), default=0) >= saved and any(run.glob("checkpoints/*tmp*"))):
            assert job.poll() is None, job.stdout.read()
            time.sleep(0.002)
        job.kill()
        finish([job])
    assert main(["train", *arguments]) == main(["train", *tiny("wavenet", unbroken, 12)]) == 0
    assert_same_params(jaxspeech.load(run).params, jaxspeech.load(unbroken).params)
    np.testing.assert_array_equal(losses(run), losses(unbroken))
    assert not any(run.glob("checkpoints/*tmp*"))


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path):
    arguments = tiny("wavenet", tmp_path, 2, "train.keep_last=1")
    assert main(["train", *arguments]) == 0
    before = jaxspeech.load(tmp_path).params
    (status,), (output,) = finish([start([*arguments, "train.steps=3"], 4, ("-c", FULL_DISK))])
    assert status == 1 and "Is the disk full?" in output.splitlines()[-1], output
    assert steps_of(tmp_path) == [2]
    assert_same_params(jaxspeech.load(tmp_path).params, before)
    assert_same_params(jaxspeech.load(tmp_path / "checkpoints/2").params, before)


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    """A run of two starts, whose validation is best at step 3, and then at step 14."""
    run = tmp_path_factory.mktemp("kept")
    keep = "train.keep_last=1", "train.keep_every=10", "train.keep_best=2", "train.save_every=4"
    watch = "train.validate_every=1", "train.profile_at=2", "mesh.peak_tflops=1", "mesh.fsdp=2"

    def validate(self, step, params):
        self.losses[step] = {3: 0.1, 14: 0.2}.get(step, 1 / step + 1)
        return self.losses[step]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Validator, "validate", validate)
        patch.setattr("jaxspeech.models.wavenet.task._PREVIEW_SECONDS", 0.02)
        for steps in (9, 17):
            assert main(["train", *tiny("wavenet", run, steps, *keep, *watch)]) == 0
    return run


def test_last_every_and_best_steps_are_kept_and_load(kept):
    assert steps_of(kept) == [3, 10, 14, 17]
    latest = jaxspeech.load(kept).params
    assert_same_params(jaxspeech.load(kept / "checkpoints/17").params, latest)
    for other in (
        jaxspeech.load(kept / "checkpoints/3"),
        load_step(kept / "checkpoints/17", "params"),
    ):
        assert not all(jax.tree.leaves(jax.tree.map(np.array_equal, other.params, latest)))


def test_speed_is_logged(kept):
    line = [json.loads(text) for text in (kept / "metrics.jsonl").read_text().splitlines()][-2]
    seconds_in_batch = 5 * (1 + 4) * 256 / 22050
    assert line["audio_seconds_per_second"] == pytest.approx(
        line["steps_per_second"] * seconds_in_batch
    )
    assert 0 <= line["data_wait"] < 1 and 0 < line["flop_utilisation"] < 1
    assert any(kept.glob("tensorboard/plugins/profile/*/*.xplane.pb"))


def test_tensorboard_gets_scalars_sound_and_pictures(kept):
    kinds = set()
    for path in kept.glob("tensorboard/events*"):
        rest = path.read_bytes()
        while rest:
            size = int.from_bytes(rest[:8], "little")
            event, rest = Event.FromString(rest[12 : 12 + size]), rest[16 + size :]
            kinds |= {(value.tag, value.WhichOneof("value")) for value in event.summary.value}
    assert kinds >= {
        ("loss", "simple_value"),
        ("val_loss", "simple_value"),
        ("sample", "image"),
        ("sound", "audio"),
    }
