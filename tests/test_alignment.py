import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxspeech import generate_path, maximum_path
from jaxspeech.errors import InputError
from jaxspeech.ops.alignment import from_durations, search_alignment, to_durations
from jaxspeech.ops.backend import lowering_for, pallas_kernels
from tests.helpers import normal, pair_mask


def brute_force(scores):
    """Tries every path. Of equal ones, it takes that whose later tokens start soonest."""
    tokens, frames = scores.shape

    def path(starts):
        return np.searchsorted(starts, np.arange(frames), side="right")

    def merit(starts):
        return scores[path(starts), np.arange(frames)].sum(), [-start for start in starts[::-1]]

    return path(max(itertools.combinations(range(1, frames), tokens - 1), key=merit))


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(("tokens", "frames"), [(1, 1), (5, 9), (3, 33), (3, 70)])
def test_search_equals_brute_force(tokens, frames, ties):
    random = np.random.default_rng([tokens, frames])
    token_lengths = random.integers(1, tokens + 1, 24)
    frame_lengths = random.integers(token_lengths, frames + 1)
    scores = random.standard_normal((24, tokens, frames), np.float32)
    scores = scores.round() if ties else scores
    scores[~pair_mask(token_lengths, frame_lengths, scores.shape)] = np.nan
    found = np.asarray(search_alignment(scores.swapaxes(1, 2), token_lengths, frame_lengths))
    for row, own, n, m in zip(found, scores, token_lengths, frame_lengths, strict=True):
        assert row.tolist() == [*brute_force(own[:n, :m]), *[-1] * (frames - m)]


@pytest.fixture(scope="module")
def case():
    value = normal(8, 12, 75)
    mask = pair_mask(np.arange(5, 13), np.arange(12, 76, 9), value.shape).astype(np.float32)
    return value, mask, np.asarray(maximum_path(value, mask))


def test_same_under_every_transformation(case):
    value, mask, path = case
    split = value.reshape(4, 2, 12, 75), mask.reshape(4, 2, 12, 75)
    for result in (
        jax.vmap(maximum_path)(value, mask),
        jax.vmap(maximum_path)(*split),
        jax.pmap(maximum_path)(*split),
    ):
        np.testing.assert_array_equal(np.reshape(result, path.shape), path)
    assert not jax.grad(lambda value: maximum_path(value, mask).sum())(value).any()


def test_a_sharded_batch_needs_no_communication(case):
    value, mask, path = case
    sharding = NamedSharding(Mesh(np.array(jax.devices()), ("batch",)), PartitionSpec("batch"))
    sharded = jax.device_put((value, mask), sharding)
    result = maximum_path(*sharded)
    np.testing.assert_array_equal(result, path)
    assert result.sharding.is_equivalent_to(sharding, 3)
    program = maximum_path.lower(*sharded).compile().as_text()
    assert not any(word in program for word in ("all-", "collective", "callback"))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_sums_are_float32_whatever_comes_in(case, dtype):
    value, mask, _ = case
    value = jnp.asarray(20 * value - 1000, dtype)  # Whose sums overflow in float16.
    path = maximum_path(value, mask.astype(dtype))
    assert path.dtype == jnp.float32
    np.testing.assert_array_equal(path, maximum_path(value.astype(jnp.float32), mask))
    long = generate_path(jnp.full((1, 300), 3, dtype), jnp.ones((1, 300, 900)))
    assert (long.sum(2) == 3).all()


def test_impossible_items_get_no_path_and_hopeless_ones_a_valid_one():
    mask = pair_mask(np.array([4, 0, 4]), np.array([3, 0, 6]), (3, 4, 6))
    path = maximum_path(np.full((3, 4, 6), -np.inf), mask)
    assert path.sum(2).tolist() == [[0] * 4, [0] * 4, [1, 1, 1, 3]]


def test_durations_and_alignments_convert(case):
    _, mask, path = case
    durations = path.sum(2).astype(int)
    np.testing.assert_array_equal(generate_path(durations, mask), path)
    np.testing.assert_array_equal(to_durations(from_durations(durations, 75), 12), durations)


def test_shapes_that_disagree_are_refused(case):
    value, mask, _ = case
    with pytest.raises(InputError, match=r"\[8, 12, 75\] and \[8, 75, 12\]"):
        maximum_path(value, mask.swapaxes(1, 2))
    with pytest.raises(InputError, match="durations must be"):
        generate_path(value[:, 0], mask)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 9, 32), (11, 130, 167)])
def test_the_tpu_kernel_finds_the_portable_path(shape):
    random, (batch, tokens, frames) = np.random.default_rng(0), shape
    scores = random.integers(3, size=shape).astype(np.float32)  # Full of ties.
    lengths = random.integers(1, tokens + 1, batch), random.integers(1, frames + 1, batch)
    lengths[0][0], lengths[1][0] = tokens, frames
    mask = pair_mask(*lengths, shape)
    scores[~mask] = np.nan
    with pallas_kernels(True):
        assert "pallas_call" in str(maximum_path.trace(scores, mask).jaxpr)
        actual = maximum_path(scores, mask)
    assert "pallas_call" not in str(maximum_path.trace(scores, mask).jaxpr)
    np.testing.assert_array_equal(actual, maximum_path(scores, mask))


def test_the_tpu_kernel_lowers_for_a_tpu():
    scores = jax.ShapeDtypeStruct((32, 200, 800), np.float32)
    with pallas_kernels(True), lowering_for("tpu"):
        lowered = maximum_path.trace(scores, scores).lower(lowering_platforms=("tpu",))
    assert lowered.as_text().count("tpu_custom_call") == 2
