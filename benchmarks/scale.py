"""The trainer's data path at scale: `python -m benchmarks.scale [RECIPE [key=value ...]]`.

It writes an index of a million clips over a few real shards, and starts a recipe on it.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import resident_megabytes

CLIPS, SHARDS, CLIPS_IN_SHARD, FRAMES, BATCHES = 1_000_000, 4, 160, 430, 600
TEXT = "Printing, in the only sense with which we are at present concerned, number {}."


def _recipe(name: list[str], folder: Path):
    from jaxspeech.training.recipe import load_recipe

    return load_recipe(name[0], [*name[1:], f"run_dir={folder}", "data.path=null"])


def write_store(name: list[str], folder: Path) -> None:
    from jaxspeech.data.shards import write_shard
    from jaxspeech.data.store import Clip, write_index
    from jaxspeech.models.registry import task_for

    recipe, random = _recipe(name, folder), np.random.default_rng(0)
    task, features = task_for(recipe.model), recipe.features_folder
    clip = {
        feature: random.random((FRAMES, *batch.shape[2:]), np.float32)
        for feature, batch in task.batch_shapes(recipe.batch_plan).items()
        if batch.ndim > 1 and feature not in ("tokens", "prompt")
    }
    shards = [write_shard(features, [clip] * CLIPS_IN_SHARD, i) for i in range(SHARDS)]
    starts = FRAMES * random.integers(CLIPS_IN_SHARD, size=CLIPS)
    lengths, text = random.integers(250, FRAMES, CLIPS), TEXT * ("glow" in name[0])
    clips = [
        Clip(
            f"{i % 1000}/{i:07d}.wav", str(i % 1000), i % SHARDS, start, frames, text.format(i % 9)
        )
        for i, (start, frames) in enumerate(zip(starts.tolist(), lengths.tolist(), strict=True))
    ]
    facts = {"settings": task.feature_settings, "fingerprint": "", "witnesses": {}}
    write_index(features, clips, shards=shards, **facts)


def start_up(name: list[str], folder: Path) -> None:
    """All that `train` does before it compiles, imports included, and then its loader."""
    began = time.perf_counter()
    import jax

    from jaxspeech.training.layout import Layout
    from jaxspeech.training.loop import Trainer
    from jaxspeech.training.prefetch import prefetched

    trainer = Trainer(_recipe(name, folder), Layout.over(jax.devices()))
    print(f"start-up: {time.perf_counter() - began:.1f} s, {resident_megabytes('VmHWM'):.0f} MB")
    for step in (1, 100_000_000):
        began = time.perf_counter()
        batch = trainer.load(step)
        print(f"first batch at step {step:,}: {1e3 * (time.perf_counter() - began):.0f} ms")
    began = time.perf_counter()
    for loaded, _ in prefetched(trainer.load, range(1, BATCHES + 1)):
        jax.block_until_ready(loaded)
    rate, size = BATCHES / (time.perf_counter() - began), sum(x.nbytes for x in batch.values())
    print(f"loader: {rate:.0f} batches a second onto the device, of {size / 1e6:.0f} MB each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", nargs="*", default=["diffusion-svc"])
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.folder:
        start_up(arguments.recipe, arguments.folder)
        return
    with tempfile.TemporaryDirectory() as folder:
        write_store(arguments.recipe, Path(folder))
        for which in ("The first start", "A later start"):
            print(which, flush=True)
            command = [sys.executable, "-m", __spec__.name, *arguments.recipe, "--folder", folder]
            subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
