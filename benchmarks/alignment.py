"""Alignment search beside upstream's Cython, as the `monotonic-alignment-search` package has it."""

import importlib
from importlib.util import find_spec

import jax
import monotonic_alignment_search
import numpy as np
import torch

import jaxspeech
from benchmarks.conditions import Conditions
from benchmarks.timing import OURS, race
from jaxspeech.ops.alignment import search_alignment


def _finished(path: torch.Tensor) -> torch.Tensor:
    torch.cuda.synchronize()
    return path


def search(conditions: Conditions, batch: int, tokens: int, frames: int) -> None:
    """Each side's scores are already on its device, as they are in training."""
    scores = np.random.default_rng(0).standard_normal((batch, tokens, frames), np.float32)
    mask = np.ones_like(scores)
    theirs, ours = conditions.tensors(scores, mask), jax.device_put((scores, mask))
    lengths = jax.device_put((np.full(batch, tokens), np.full(batch, frames)))
    peer = {"Cython": lambda: monotonic_alignment_search.maximum_path(*theirs).cpu().numpy()}
    if conditions.device == "cuda" and find_spec("super_monotonic_align"):
        triton = importlib.import_module("super_monotonic_align").maximum_path
        # It overwrites its scores, and its path stays on the device.
        peer["Triton"] = lambda: _finished(triton(theirs[0].clone(), theirs[1]))
    size, rounds = f"{batch} x {tokens} tokens x {frames} frames", 3 * conditions.rounds

    dense = {OURS: lambda: jaxspeech.maximum_path(*ours).block_until_ready()}
    race(f"maximum_path, {size}", dense | peer, rounds, 0)
    by_frame = ours[0].swapaxes(1, 2)  # The order in which training computes them.
    indices = {OURS: lambda: search_alignment(by_frame, *lengths).block_until_ready()}
    race(f"Search as in training, {size}", indices | peer, rounds, None)
